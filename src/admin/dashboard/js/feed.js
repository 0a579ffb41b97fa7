// Keeps each part of the page up to date, and shows its age when that fails.

import { html, refill } from "./dom.js";
import { duration } from "./format.js";

const EVERY_MS = 1000;
/** After an answer, a feed rests this many times as long as it waited, so that a costly question is seldom asked. */
const REST = 5;
const LONGEST_REST_MS = 30_000;
/** Figures are old when their next answer is this late. */
export const LATE_MS = 1500;

/** @type {Feed[]} */
const feeds = [];

/**
 * Lets every feed that is in sight ask again if that is due, and brings its age up to date.
 * @param {boolean} paused
 */
export function tickFeeds(paused) {
  for (const feed of feeds) feed.tick(paused);
}

/** Asks one question again and again, while its region is in sight. */
export class Feed {
  #region;
  #age = html("span", { class: "age" });
  /** @type {(() => Promise<void>) | undefined} */
  #refresh;
  /** Tells the answer to the present question from that to an earlier one. */
  #question = 0;
  /** @type {number | null} */
  #waitingSince = null;
  /** @type {number | null} */
  #shownAt = null;
  #dueAt = Infinity;

  /** @param {HTMLElement} region What to dim while an answer is late. */
  constructor(region) {
    this.#region = region;
    region.classList.add("feed");
    region.append(this.#age);
    feeds.push(this);
  }

  /**
   * Asks now, in the place of any earlier question.
   * @template T
   * @param {() => Promise<T>} ask
   * @param {(answer: T) => void} show
   * @param {(error: unknown) => void} fail
   * @param {boolean} again False for a question that can be asked only once, whose answer then shows its age.
   */
  follow(ask, show, fail, again = true) {
    const question = ++this.#question;
    this.#shownAt = null;
    this.#refresh = async () => {
      const askedAt = (this.#waitingSince = performance.now());
      const render = await ask().then((answer) => () => show(answer), (error) => () => fail(error));
      if (question !== this.#question) return;
      const now = performance.now();
      const rest = Math.min(Math.max(EVERY_MS, REST * (now - askedAt)), LONGEST_REST_MS);
      [this.#waitingSince, this.#shownAt, this.#dueAt] = [null, now, again ? now + rest : Infinity];
      render();
      this.tick(true);
    };
    return this.#refresh();
  }

  /** @param {boolean} paused */
  tick(paused) {
    if (document.hidden || !this.#region.checkVisibility()) return;
    const now = performance.now();
    if (!paused && this.#waitingSince === null && now >= this.#dueAt) this.#refresh?.();
    const late = this.#waitingSince !== null && now - this.#waitingSince > (this.#shownAt === null ? 0 : LATE_MS);
    this.#region.classList.toggle("stale", late);
    const age = this.#shownAt === null ? null : now - this.#shownAt;
    refill(this.#age, age === null ? late && "Loading…" : age > EVERY_MS + LATE_MS && `${duration(age / 1000)} old`);
  }
}
