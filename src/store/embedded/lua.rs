//! One Lua interpreter for each thread, running `lua/embedded.lua`.

use std::cell::RefCell;

use mlua::{Function, Lua, LuaOptions, StdLib, Table, Variadic};

use crate::{
    limit::Micros,
    store::{
        Outcome,
        batch::{self, Batch},
        script,
        term::Term,
    },
};

/// An algorithm's three numbers.
pub type State = [f64; 3];

/// The scripts are ours and do only arithmetic on numbers, so only a lack of memory can fail them.
const SOUND: &str = "the embedded scripts run";

pub fn with<T>(work: impl FnOnce(&mut Interpreter) -> T) -> T {
    thread_local! {
        static INTERPRETER: RefCell<Interpreter> = RefCell::new(Interpreter::new().expect(SOUND));
    }
    INTERPRETER.with_borrow_mut(work)
}

pub struct Interpreter {
    pub batch: Batch,
    /// The terms that Lua holds, by number. Most calls need no new one.
    defined: Vec<Term>,
    define: Function,
    decide: Function,
    steps: Table,
    counters: Table,
    out: Table,
    _lua: Lua,
}

impl Interpreter {
    fn new() -> mlua::Result<Self> {
        let lua = Lua::new_with(StdLib::MATH, LuaOptions::default())?;
        let host: Table = lua.load(&*script::EMBEDDED).set_name("embedded").eval()?;
        Ok(Self {
            batch: Batch::default(),
            defined: Vec::new(),
            define: host.get("define")?,
            decide: host.get("decide")?,
            steps: host.get("steps")?,
            counters: host.get("counters")?,
            out: host.get("out")?,
            _lua: lua,
        })
    }

    /// Decides `batch`, given the state of each of its keys.
    pub fn decide(&mut self, now: Micros, states: &[State]) {
        self.try_decide(now, states).expect(SOUND);
    }

    fn try_decide(&mut self, now: Micros, states: &[State]) -> mlua::Result<()> {
        if self.defined.len() > 32 {
            self.defined.clear();
        }
        for (i, [key, term]) in self.batch.steps.iter().enumerate() {
            let term = &self.batch.terms[usize::from(*term) - 1];
            let number = match self.defined.iter().position(|defined| defined == term) {
                Some(index) => index + 1,
                None => {
                    self.defined.push(*term);
                    self.define.call::<()>((self.defined.len(), Variadic::from_iter(term.numbers())))?;
                    self.defined.len()
                }
            };
            self.steps.raw_seti(2 * i + 1, *key)?;
            self.steps.raw_seti(2 * i + 2, number)?;
        }
        for (i, &[a, b, c]) in states.iter().enumerate() {
            for (j, number) in [0.0, a, b, c].into_iter().enumerate() {
                self.counters.raw_seti(4 * i + j + 1, number)?;
            }
        }
        self.decide.call((now as f64, self.batch.steps.len()))
    }

    pub fn outcome(&self, now: Micros, step: usize) -> Outcome {
        batch::outcome(now, four(&self.out, step))
    }

    /// A key's new state, and when it will be whole.
    pub fn change(&self, key: usize) -> Option<(State, Micros)> {
        let [whole_at, a, b, c] = four(&self.counters, key);
        (whole_at > 0.0).then_some(([a, b, c], whole_at as Micros))
    }
}

fn four(table: &Table, index: usize) -> [f64; 4] {
    [1, 2, 3, 4].map(|i| table.raw_get(4 * index + i).expect(SOUND))
}
