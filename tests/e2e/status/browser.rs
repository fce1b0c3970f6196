//! The dashboard in headless Chromium, driven through WebDriver.

use std::{env, process::Command};

use http::Method;
use towline_sandbox::Process;

use super::{
    rollouts::{MARKUP, awaiting_approval, halt, hub_for_readers},
    web::readers_token,
    *,
};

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

struct Browser {
    driver: Web,
    session: String,
    _process: Process,
}

impl Browser {
    fn start() -> Self {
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
        Self { driver, session, _process: process }
    }

    fn try_to(&self, verb: &str, body: &Value) -> Result<Value, String> {
        match self.driver.call(Method::POST, &format!("{}/{verb}", self.session), body) {
            (200, body) => Ok(serde_json::from_str::<Value>(&body).unwrap()["value"].take()),
            (_, body) => Err(body),
        }
    }

    fn open(&self, url: &str) {
        self.try_to("url", &json!({"url": url})).unwrap();
    }

    fn evaluate(&self, expression: &str) -> Result<Value, String> {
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

    /// Types the text, then Enter.
    #[track_caller]
    fn submit(&self, selector: &str, text: &str) {
        self.act(selector, "value", &json!({"text": format!("{text}\u{e007}")}));
    }

    #[track_caller]
    fn wait_for(&self, selector: &str, words: &str) {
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

#[test]
#[ignore = "needs Chromium, and chromedriver on PATH or in CHROMEDRIVER; .ci/run runs it"]
fn a_reader_signs_in_and_watches_the_fleet_change() {
    let browser = Browser::start();
    let own = OwnHub::take();
    let web = Web::reserve();
    let mut hub = web.start(own.hub().arg("--require-token").flag("--deletion-limit", "0"));
    let tenant = own.tenant();
    let site = tenant.site();
    let app = healthy(&tenant, &site, tenant.set_application("shop", "web", &site));
    let token = readers_token(&tenant);

    browser.open(&web.url("/"));
    browser.wait_for("main", "bearer token");
    browser.submit("#token", &format!(" {token} "));
    browser.wait_for("main", "in all namespaces");
    browser.submit("[name=namespace]", &tenant.namespace);
    browser.wait_for("#grid tbody", "Ready");
    browser.wait_for("#link", "Live");

    browser.evaluate("window.sameDocument = true").unwrap();
    let crash = [("healthStatus", "Degraded"), ("syncRevision", "r2"), ("diagnosis", MARKUP)];
    answer(&tenant.work_of(&app, &site), &crash);
    browser.wait_for("#grid tbody", "Failing");
    browser.wait_for("#problems", MARKUP);
    assert_eq!(browser.evaluate("window.sameDocument"), Ok(json!(true)));
    assert_eq!(browser.evaluate("document.querySelector('main img')"), Ok(Value::Null));
    let foreign = "performance.getEntriesByType('resource').map((it) => it.name)\
                   .filter((url) => !url.startsWith(location.origin))";
    assert_eq!(browser.evaluate(foreign), Ok(json!([])));

    browser.act("#grid td a", "click", &json!({}));
    browser.wait_for("#why", MARKUP);
    browser.wait_for("#timeline", "r1");
    browser.wait_for("#timeline tbody tr", "r2");
    app.delete();
    browser.wait_for("#held", "Brake");
    own.set_disabled(true);
    browser.wait_for("#switch", "switched off");
    browser.wait_for("#timeline", "Switch off");

    hub.kill();
    browser.wait_for("#link", "No answer since");
    hub.restart();
    browser.wait_for("#link", "Live");
}

#[test]
#[ignore = "needs Chromium, and chromedriver on PATH or in CHROMEDRIVER; .ci/run runs it"]
fn a_reader_watches_a_rollout_on_a_phone() {
    let browser = Browser::start();
    let screen = json!({"width": 390, "height": 844, "deviceScaleFactor": 1, "mobile": false});
    let emulate = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen});
    browser.try_to("goog/cdp/execute", &emulate).unwrap();
    let fits = || {
        let widths = browser.evaluate("[innerWidth, document.documentElement.scrollWidth <= 390]");
        assert_eq!(widths, Ok(json!([390, true])));
    };
    let own = OwnHub::take();
    let web = Web::reserve();
    let _hub = web.start(hub_for_readers(&own));
    let tenant = own.tenant();
    let site = tenant.site();
    let set = awaiting_approval(&tenant, &site);

    browser.open(&web.url(&format!("/?namespace={}", tenant.namespace)));
    browser.submit("#token", &readers_token(&tenant));
    browser.wait_for("#rollouts .passed", &site.name);
    browser.wait_for("#rollouts .command", "towline rollout approve shop");
    fits();

    browser.act("#rollouts h3 a", "click", &json!({}));
    browser.wait_for("#timeline", "Needs approval");
    browser.evaluate("window.sameDocument = true").unwrap();
    halt(&set);
    browser.wait_for(".steps .failed", "Step 2: Failed");
    browser.wait_for(".remark", MARKUP);
    browser.wait_for("#timeline", "Halted");
    assert_eq!(browser.evaluate("window.sameDocument"), Ok(json!(true)));
    fits();
}
