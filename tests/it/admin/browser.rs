//! Headless Chromium, driven through WebDriver.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{PATIENCE, Process, eventually, free_port, get, tool};

/// WebDriver's codes for keys.
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

/// A name that the browser resolves to loopback. It resolves no other.
pub const OTHER_SITE: &str = "site.test";

pub struct Browser {
    agent: ureq::Agent,
    session: String,
    _driver: Process,
    _home: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let (port, home) = (free_port(), TempDir::new().unwrap());
        let mut command = Command::new(tool("chromedriver"));
        command.arg(format!("--port={port}")).env("HOME", home.path());
        let driver = Process::spawn(command);
        let url = format!("http://127.0.0.1:{port}");
        driver.wait_until("chromedriver to listen", async || get(&format!("{url}/status"), &[]).await.is_ok()).await;

        let profile = format!("--user-data-dir={}", home.path().join("profile").display());
        let names = format!("--host-resolver-rules=MAP {OTHER_SITE} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--no-first-run",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            // With a pipe, the browser ends when the driver does.
            "--remote-debugging-pipe",
            &profile,
            &names,
        ];
        // Chromium does not start as root with its sandbox on.
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));

        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
        let mut browser = Self { agent, session: format!("{url}/session"), _driver: driver, _home: home };
        let options = json!({"binary": tool("chromium"), "args": flags});
        let wanted = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "WARNING"}});
        let session = browser.send("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("{}/{}", browser.session, session["sessionId"].as_str().unwrap());
        browser.emulate(1280, "light");
        browser
    }

    fn send(&self, path: &str, body: Value) -> Value {
        let mut response = self.agent.post(format!("{}{path}", self.session)).send_json(&body).unwrap();
        let mut answer: Value = response.body_mut().read_json().unwrap();
        assert!(response.status().is_success(), "{path} {body}: {}", answer["value"]["message"]);
        answer["value"].take()
    }

    /// Sets the window's width, and whether it prefers `light` or `dark`.
    pub fn emulate(&self, width: u32, scheme: &str) {
        let size = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.send("/goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": size}));
        self.send("/goog/cdp/execute", json!({"cmd": "Emulation.setEmulatedMedia", "params": media}));
    }

    pub fn open(&self, url: &str) {
        self.send("/url", json!({"url": url}));
    }

    /// The value of a JavaScript expression, once it has settled.
    pub fn evaluate(&self, expression: &str) -> Value {
        self.send("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The text that shows in the first element that `selector` finds.
    pub fn text(&self, selector: &str) -> String {
        let shown = format!("[...document.querySelectorAll({selector:?})].find((it) => it.checkVisibility())");
        self.evaluate(&format!("{shown}?.innerText ?? ''")).as_str().unwrap().to_owned()
    }

    pub async fn wait_for(&self, selector: &str, text: &str) {
        eventually(&format!("{text:?} in {selector}"), async || self.text(selector).contains(text)).await;
    }

    /// The element's path in the session.
    fn find(&self, selector: &str) -> String {
        let found = self.send("/element", json!({"using": "css selector", "value": selector}));
        format!("/element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    pub fn click(&self, selector: &str) {
        self.send(&format!("{}/click", self.find(selector)), json!({}));
    }

    /// What is drawn where the element is, as a PNG in base64.
    pub fn picture_of(&self, selector: &str) -> Value {
        let mut response =
            self.agent.get(format!("{}{}/screenshot", self.session, self.find(selector))).call().unwrap();
        assert!(response.status().is_success());
        response.body_mut().read_json::<Value>().unwrap()["value"].take()
    }

    /// Types into whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.send("/actions", json!({"actions": [keyboard]}));
    }

    /// Presses Tab until the focus is on what `selector` finds.
    pub fn tab_to(&self, selector: &str) {
        let arrived = (0..40).any(|_| {
            self.press(TAB);
            self.evaluate(&format!("document.activeElement.matches({selector:?})")) == true
        });
        assert!(arrived, "the keyboard does not reach {selector}");
    }

    /// The console's warnings and errors since the last time: exceptions, failed loads, breaches of the policy.
    pub fn complaints(&self) -> Vec<Value> {
        serde_json::from_value(self.send("/se/log", json!({"type": "browser"}))).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Lets the browser finish with its profile before that is removed.
        let _ = self.agent.delete(&self.session).call();
    }
}
