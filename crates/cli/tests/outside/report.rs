//! The report, as headless Chromium shows it.

use std::process::Command;

use handseal_audit::{ChainKey, Event, Head, InSession, Record};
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

/// The same records, with links and MACs that hold.
fn resealed(site: &Site, log: &str) -> String {
    let key = ChainKey::from_file(&site.read("home/secrets/audit-chain.key")).unwrap();
    let mut head = Head::default();
    let seal = |line: &str| {
        let record = Record::parse(line.as_bytes()).unwrap();
        let session = record.session_id.as_deref().zip(record.session_seq);
        let event = Event {
            outcome: record.outcome,
            identity: record.identity.as_deref(),
            scope: record.scope.as_deref(),
            session: session.map(|(session_id, session_seq)| InSession { session_id, session_seq }),
            ..Event::new(&record.action, &record.detail)
        };
        String::from_utf8(head.append(&key, record.time, &event).unwrap()).unwrap() + "\n"
    };
    log.lines().map(seal).collect()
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
    // The checker would have tidied these, but a forger with the chain key need not.
    let quoted = json!(hostile).to_string();
    let log = site.read(LOG);
    let forge = |line: &str| match line.contains("handoff.") || line.contains("registry.") {
        true => format!("{line}\n"),
        false => ["\"researcher\"", "\"agent:writer:main\"", "\"SESSION\""]
            .iter()
            .fold(format!("{line}\n"), |line, honest| line.replace(honest, &quoted)),
    };
    site.write(LOG, &resealed(&site, &log.lines().map(forge).collect::<String>()));
    site.remove("home/chain/checkpoint");
    site.run("report --out r.html").exits(1);

    let script = "({ added: $$('img').length + $$('script').length - 1, overflow: overflow(),
        places: ['q', '#rejected .agent', '.node', '#traffic .agent', '#findings li']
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
    let script = "const fits = (label) => label.scrollHeight <= label.clientHeight && label.scrollWidth <= 112;
        const labels = $$('.node p');
        [overflow(), $$('figure > svg .line').length,
         labels.every((label) => fits(label) && /^a-long-fleet-name-\\d+$/.test(label.textContent)),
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

#[test]
fn a_search_finds_a_record_that_is_not_listed_and_says_what_it_did_not_cover() {
    let site = Site::new();
    let hellos: Vec<_> = (0..30).map(|_| site.hello()).collect();
    site.pipe("check", &[hellos.concat(), hellos[0].repeat(3)].concat()).exits(1);
    site.run("keys revoke researcher --since 2020-01-01").exits(0);
    let id = site.run("keys list --json").exits(0).out;
    let id = id.lines().flat_map(|line| line.split('"')).filter(|word| word.len() == 64);
    site.run("report --out r.html").exits(1);
    let script = format!(
        "const find = (text) => (set('#search', text), shown('.row').map((row) => row.closest('section').id));
        [find('record 32'), find('record 35'), {:?}.some((id) => find(id.slice(0, 16)).includes('findings')
            && find(id.slice(0, 16)).includes('keys') && find(id).includes('keys')),
         find('absent'), $$('#matches')[0].value]",
        Vec::from_iter(id)
    );
    let seen = browse(&site, DESKTOP, "screen", &script);
    let found = json!([["findings"], ["rejected"], true, []]);
    assert_eq!(seen.as_array().unwrap()[..4], found.as_array().unwrap()[..]);
    for said in ["0 of the", "5 more findings", "single messages", "handseal audit tail"] {
        assert!(seen[4].as_str().unwrap().contains(said), "{seen}");
    }
}

#[test]
fn after_going_back_the_filter_that_is_shown_is_the_one_applied() {
    let script = "const state = [$$('#search')[0].value !== '', shown('.row').length === 0];
        set('#search', 'absent');
        state";
    let seen = open(&busy_site(), DESKTOP, "back", script);
    assert_eq!((&seen["errors"], &seen["value"][0]), (&json!([]), &seen["value"][1]));
}

#[test]
fn the_theme_follows_the_reader_on_screen_and_paper_stays_white() {
    let site = busy_site();
    let script = "getComputedStyle(document.body).backgroundColor";
    let paper = ["screen", "dark", "print"].map(|mode| browse(&site, DESKTOP, mode, script));
    assert_eq!(paper, ["rgb(255, 255, 255)", "rgb(20, 24, 30)", "rgb(255, 255, 255)"]);
}

#[test]
fn on_paper_no_word_breaks_and_no_long_list_is_kept_whole_or_in_a_column() {
    let site = Site::empty();
    let names = ["a-very-long-name-of-an-agent-that-reviews-contracts", "writer"];
    site.run(&format!("init --agents {}", names.join(","))).exits(0);
    let request = site.run(&format!("sign --from {} --to writer hello", names[0])).exits(0).out;
    site.pipe("check", &request.repeat(2)).exits(1);
    site.run(&format!("keys revoke {} --since 2020-01-01", names[0])).exits(0);
    site.run("report --out r.html").exits(1);
    let script = "const broken = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
        for (let node; (node = walker.nextNode()); ) {
            if (node.parentElement.closest('.key, dd code')) continue;
            for (const word of node.data.matchAll(/\\p{L}+/gu)) {
                const range = new Range();
                range.setStart(node, word.index);
                range.setEnd(node, word.index + word[0].length);
                if (range.getClientRects().length > 1 && word[0].length < 20) broken.push(word[0]);
            }
        }
        const style = (selector) => getComputedStyle($$(selector)[0]);
        [broken.filter((word) => !texts('.notes').join().includes(word)),
         style('#findings .card').breakInside, style('.split').display]";
    assert_eq!(browse(&site, "680", "print", script), json!([[], "auto", "block"]));
}
