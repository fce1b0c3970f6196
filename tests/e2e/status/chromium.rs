//! Headless Chromium, driven through WebDriver.

use std::{env, process::Command};

use http::Method;
use towline_sandbox::Process;

use super::*;

const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub(super) const TAB: &str = "\u{e004}";
pub(super) const ENTER: &str = "\u{e007}";
const SHIFT: &str = "\u{e008}";

/// What is wider than the screen, or has content that it hides or makes one scroll sideways for.
const CUT_OFF: &str = "[...document.querySelectorAll('body *')].filter((it) =>
    it.getBoundingClientRect().right > innerWidth
    || (it.scrollWidth > it.clientWidth + 1 && !it.matches('input, select')
        && getComputedStyle(it).overflowX != 'visible')
).map((it) => it.outerHTML.slice(0, 200))";

/// Whether all of the focused element is on the screen, with nothing on top of it.
const FOCUS_IS_SEEN: &str = "[...document.activeElement.getClientRects()].every((box) =>
    [box.top + 2, box.bottom - 2].every((y) =>
        document.activeElement.contains(document.elementFromPoint(box.left + box.width / 2, y))))";

pub(super) struct Browser {
    driver: Web,
    session: String,
    _process: Process,
}

impl Browser {
    pub(super) fn start() -> Self {
        let driver = Web::reserve();
        let mut command =
            Command::new(env::var_os("CHROMEDRIVER").unwrap_or("chromedriver".into()));
        command.arg(format!("--port={}", driver.address().port()));
        let process = SANDBOX.spawn(&unique("chromedriver"), &mut command).unwrap();
        eventually("chromedriver answers", || driver.get("/status", &[]).0 == 200);

        // Chromium refuses to run as root with its sandbox.
        let is_root = Command::new("id").arg("-u").output().unwrap().stdout == b"0\n";
        let args: Vec<_> = FLAGS.into_iter().chain(is_root.then_some("--no-sandbox")).collect();
        let wanted =
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}}}});
        let (code, body) = driver.call(Method::POST, "/session", &wanted);
        assert_eq!(code, 200, "{body}");
        let answer: Value = serde_json::from_str(&body).unwrap();
        let session = format!("/session/{}", answer["value"]["sessionId"].as_str().unwrap());
        let browser = Self { driver, session, _process: process };
        browser.resize(1280, 720);
        browser
    }

    pub(super) fn on_a_phone() -> Self {
        let browser = Self::start();
        browser.resize(390, 844);
        browser
    }

    pub(super) fn resize(&self, width: u32, height: u32) {
        let screen =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        let emulate = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen});
        self.try_to("goog/cdp/execute", &emulate).unwrap();
    }

    fn try_to(&self, verb: &str, body: &Value) -> Result<Value, String> {
        match self.driver.call(Method::POST, &format!("{}/{verb}", self.session), body) {
            (200, body) => Ok(serde_json::from_str::<Value>(&body).unwrap()["value"].take()),
            (_, body) => Err(body),
        }
    }

    pub(super) fn open(&self, url: &str) {
        self.try_to("url", &json!({"url": url})).unwrap();
    }

    pub(super) fn go_back(&self) {
        self.try_to("back", &json!({})).unwrap();
    }

    pub(super) fn evaluate(&self, expression: &str) -> Result<Value, String> {
        self.try_to("execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Clicks or types as a person would. An update may replace the element, so this retries.
    #[track_caller]
    fn act(&self, selector: &str, verb: &str, body: &Value) {
        eventually(&format!("{selector} takes a {verb}"), || {
            let found =
                self.try_to("element", &json!({"using": "css selector", "value": selector}))?;
            let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            self.try_to(&format!("element/{id}/{verb}"), body)
        });
    }

    #[track_caller]
    pub(super) fn click(&self, selector: &str) {
        self.act(selector, "click", &json!({}));
    }

    /// Types the text in place of what a field has, then Enter.
    #[track_caller]
    pub(super) fn submit(&self, selector: &str, text: &str) {
        self.act(selector, "clear", &json!({}));
        self.act(selector, "value", &json!({"text": format!("{text}{ENTER}")}));
    }

    /// Presses these keys together, wherever the focus is.
    pub(super) fn press(&self, keys: &[&str]) {
        let strokes = ["keyDown", "keyUp"]
            .map(|kind| keys.iter().map(move |key| json!({"type": kind, "value": key})));
        let actions: Vec<_> = strokes.into_iter().flatten().collect();
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": actions});
        self.try_to("actions", &json!({"actions": [keyboard]})).unwrap();
    }

    #[track_caller]
    pub(super) fn tab_to(&self, selector: &str) {
        self.walk_to(selector, &[TAB]);
    }

    #[track_caller]
    pub(super) fn tab_back_to(&self, selector: &str) {
        self.walk_to(selector, &[SHIFT, TAB]);
    }

    /// Moves the focus until it is on the element. Each stop on the way must be in plain view.
    #[track_caller]
    fn walk_to(&self, selector: &str, keys: &[&str]) {
        for _ in 0..200 {
            self.press(keys);
            if self.has_focus_on(selector) {
                return;
            }
        }
        panic!("the keyboard does not reach {selector}");
    }

    /// Also checks that the focus can be seen, wherever it is.
    #[track_caller]
    pub(super) fn has_focus_on(&self, selector: &str) -> bool {
        self.wait_until(&format!(
            "document.activeElement == document.body || {FOCUS_IS_SEEN} || document.activeElement.outerHTML"
        ));
        self.evaluate(&format!("document.activeElement.matches({selector:?})")) == Ok(json!(true))
    }

    #[track_caller]
    pub(super) fn assert_nothing_is_cut_off(&self) {
        assert_eq!(self.evaluate(CUT_OFF), Ok(json!([])));
        self.wait_until("document.documentElement.scrollWidth <= innerWidth");
    }

    /// Waits until a JavaScript expression is `true`.
    #[track_caller]
    pub(super) fn wait_until(&self, expression: &str) {
        eventually(expression, || match self.evaluate(expression) {
            Ok(Value::Bool(true)) => Ok(()),
            other => Err(other),
        });
    }

    #[track_caller]
    pub(super) fn wait_for(&self, selector: &str, words: &str) {
        eventually(&format!("{selector} shows {words:?}"), || {
            match self.evaluate(&format!("document.querySelector({selector:?}).innerText")) {
                Ok(Value::String(text)) if text.contains(words) => Ok(()),
                _ => Err(self.evaluate("document.body.innerText")),
            }
        });
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.driver.call(Method::DELETE, &self.session, &json!({}));
    }
}
