//! The report, as headless Chromium shows it.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const MARKUP: &str = "</q></title></svg>\"'><img/src=x/onerror=alert(1)><script>alert(1)</script>";
const PHONE: &str = "320";
const DESKTOP: &str = "1100";

/// Evaluates `script` in the page, which must log no error and request nothing but itself.
#[track_caller]
fn browse(site: &Site, width: &str, mode: &str, script: &str) -> Value {
    let seen = open(site, width, mode, script);
    assert_eq!(seen["errors"], json!([]));
    assert_eq!(seen["requests"].as_array().unwrap().len(), 1, "{seen}");
    seen["value"].clone()
}

fn open(site: &Site, width: &str, mode: &str, script: &str) -> Value {
    let driver = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/browser.mjs");
    let mut node = Command::new("node");
    node.args([driver, "r.html", width, mode]).current_dir(site.path(""));
    let helpers = "
        const $$ = (selector) => [...document.querySelectorAll(selector)];
        const shown = (selector) => $$(selector).filter((one) => one.checkVisibility());
        const texts = (selector) => shown(selector).map((one) => one.textContent);
        const overflow = () => document.documentElement.scrollWidth - innerWidth;
        const set = (id, value) => Object.assign($$(id)[0], { value })
            .dispatchEvent(new Event('input', { bubbles: true }));";
    run(node, &format!("{{ {helpers} {script} }}")).exits(0).json()
}

/// A report on a declined handoff, an open one and a replayed message.
fn busy_site() -> Site {
    let site = Site::empty();
    site.run("init --agents researcher,writer,editor").exits(0);
    site.pipe("check", &site.hello().repeat(2)).exits(1);
    site.pipe("handoff request --from researcher --to writer --id notes", "task").exits(0);
    site.run("handoff decline --as writer notes --reason Holiday").exits(0);
    site.pipe("handoff request --from writer --to editor --id draft", "task").exits(0);
    site.run("report --out r.html").exits(2);
    site
}

#[test]
fn search_and_filters_narrow_the_page() {
    let script = "
        const after = (id, value, selector = '#handoffs h3 > bdi') => {
            set(id, value);
            const found = texts(selector);
            set(id, id === '#show' ? '*' : '');
            return found;
        };
        [after('#search', ''), after('#search', 'HOLIDAY writer'), after('#agent', 'editor'),
         after('#show', '.open'), after('#show', '.attention'), after('#search', 'absent', '.row'),
         after('#search', 'replay', '.row code'), after('#agent', 'editor', '#findings code')]";
    let found = browse(&busy_site(), DESKTOP, "screen", script);
    let draft = ["draft"];
    assert_eq!(
        found,
        json!([
            ["draft", "notes"],
            ["notes"],
            draft,
            draft,
            draft,
            [],
            ["replay"],
            ["missing_ack"]
        ])
    );
}

#[test]
fn nothing_is_hidden_without_scripts_or_on_paper() {
    let site = busy_site();
    let state = "[shown('.row').length > 5, $$('.row').length - shown('.row').length,
        shown('search').length, texts('h1')]";
    let whole = json!([true, 0, 0, ["This log passes, with warnings"]]);
    assert_eq!(browse(&site, DESKTOP, "no-script", state), whole);
    assert_eq!(
        browse(&site, DESKTOP, "print", &format!("set('#search', 'absent'); {state}")),
        whole
    );
}

#[test]
fn a_strangers_strings_stay_text_and_fit_a_phone() {
    let (site, long) = (Site::new(), "W".repeat(100));
    let hostile = format!("{MARKUP}\u{202e}\u{1b}{long}");
    site.pipe("handoff request --from researcher --to writer --id notes", "task").exits(0);
    let reason = hostile.replace('\u{1b}', "");
    site.run(&format!("handoff decline --as writer notes --reason {reason}")).exits(0);
    site.pipe("check", &site.hello().replace("hello", "other")).exits(1);
    site.run("audit append --action step --session SESSION").exits(0);
    // The checker would have tidied these, but a forger need not.
    let quoted = json!(hostile).to_string();
    let log = site.read(LOG);
    let forge = |line: &str| match line.contains("handoff.") || line.contains("registry.") {
        true => format!("{line}\n"),
        false => ["\"researcher\"", "\"agent:writer:main\"", "\"SESSION\""]
            .iter()
            .fold(format!("{line}\n"), |line, honest| line.replace(honest, &quoted)),
    };
    site.write(LOG, &log.lines().map(forge).collect::<String>());
    site.run("report --out r.html").exits(1);

    let script = "({ added: $$('img').length + $$('script').length - 1, overflow: overflow(),
        places: ['q', '#rejected .agent', 'svg title', '#traffic .agent', '#findings li']
            .map((place) => $$(place).map((one) => one.textContent).join()) })";
    let seen = browse(&site, PHONE, "screen", script);
    assert_eq!([&seen["added"], &seen["overflow"]], [0, 0]);
    for place in seen["places"].as_array().unwrap() {
        let text = place.as_str().unwrap();
        assert!(text.contains("<script>alert(1)</script>\\u{202e}"), "{text}");
        assert!(!text.contains(['\u{202e}', '\u{1b}']), "{text}");
    }
}

#[test]
fn the_policy_stops_a_script_that_got_in() {
    let site = busy_site();
    let added = "<script>document.title = 'ran'</script></body>";
    site.write("r.html", &site.read("r.html").replace("</body>", added));
    let seen = open(&site, DESKTOP, "screen", "document.title");
    assert_ne!(seen["value"], "ran");
    assert!(seen["errors"].to_string().contains("Content Security Policy"), "{seen}");
}

#[test]
fn hundreds_of_agents_are_summarised_and_fit_a_phone() {
    let site = Site::empty();
    let names: Vec<_> = (0..250).map(|number| format!("a-long-fleet-name-{number}")).collect();
    let home = handseal::Home::init(site.path("home"), names.iter().map(String::as_str)).unwrap();
    for pair in names.windows(2) {
        let request = home.agent(&pair[0]).unwrap().sign(&pair[1], "hello").unwrap();
        assert!(home.check(request).delivery().is_some());
    }
    drop(home);
    site.run("report --out r.html").exits(0);
    let script = "const fits = (node) => node.querySelector('text').getBBox().width <= 112;
        [overflow(), $$('figure > svg .line').length, $$('.node').every(fits),
         $$('#traffic .row').length, $$('#keys .row').length, texts('.summarised').join()]";
    let seen = browse(&site, PHONE, "screen", script);
    assert_eq!(
        seen.as_array().unwrap()[..5],
        json!([0, 18, true, 200, 200]).as_array().unwrap()[..]
    );
    for said in ["231 of 249 messages", "49 messages and handoffs took others", "older changes"] {
        assert!(seen[5].as_str().unwrap().contains(said), "{seen}");
    }
}
