//! `rules`, and the rules in `audit tail` and the report.

use crate::support::*;

fn set_rules(site: &Site, mode: &str, rules: &str) {
    let list = "[{ id: 'planner' }, { id: 'researcher' }, { id: 'writer' }]";
    let messaging = format!("{{ signing: {{ mode: '{mode}' }}, rules: {rules} }}");
    site.write(CONFIG, &format!("{{ agents: {{ list: {list}, messaging: {messaging} }} }}"));
}

const RULES: &str = "[{ from: 'planner', to: ['researcher', 'writer'] }, { from: 'writer', to: 'files', tools: ['read_*'] }]";

#[test]
fn check_names_the_rule_or_what_to_add() {
    let site = Site::new();
    set_rules(&site, "enforce", RULES);
    site.run("rules check planner writer")
        .exits(0)
        .prints("rules[0] is planner -> researcher, writer");
    site.run("rules check researcher writer")
        .exits(1)
        .prints(r#"add { from: "researcher", to: "writer" }"#);
    site.run("rules check writer planner").exits(1);
    site.run("rules check planner writr").exits(1).prints(r#"write "writer" if you meant that"#);
    site.run("rules check writer files").exits(1);
    site.run("rules check writer files --tool read_file").exits(0).prints("rules[1]");
    assert_eq!(
        site.run("rules check writer files --tool rm --json").exits(1).json()["allowed"],
        false
    );
    assert_eq!(site.run("rules list").exits(0).out.lines().count(), 2);
    assert!(!site.path(LOG).exists());
}

#[test]
fn a_bad_rule_is_an_error_that_names_it_and_a_running_checker_keeps_the_last_rules() {
    let site = Site::new();
    set_rules(&site, "enforce", RULES);
    let request = site.pipe("sign --from planner --to writer", "hello").exits(0).out;
    let mut checker = site.start("check --json");
    checker.ask(&site.pipe("sign --from planner --to writer", "first").exits(0).out);
    for (rule, cause) in [
        ("{ from: 'a' }", "missing field `to`"),
        ("{ from: 'a', to: [] }", "`to` is an empty list"),
        ("{ from: 'a, b', to: 'c' }", "give a list"),
        ("{ from: 'a', to: 'agent:b:main' }", "`to` has \"agent:b:main\""),
        ("{ from: 'a@', to: 'b' }", "`from` has \"a@\""),
        ("{ from: 'a', to: 'b', tool: 'c' }", "unknown field `tool`"),
        ("{ from: 'a', to: 'b', tools: null }", "a pattern, or a list"),
        ("{ from: 'a', to: 'b', tools: ['read file'] }", "`tools` has"),
        ("['a', 'b']", "opening brace"),
    ] {
        set_rules(&site, "enforce", &format!("[{{ from: 'a', to: 'b' }}, {rule}]"));
        site.run("rules check a b").exits(3).warns("agents.messaging.rules[1]").warns(cause);
    }
    assert!(checker.ask(&request).contains("\"deliver\""));
}

#[test]
fn the_log_and_the_report_show_the_rules_over_time() {
    let site = Site::new();
    for (mode, rules) in
        [("enforce", RULES), ("off", "[{ from: '*', to: '*' }]"), ("enforce", RULES)]
    {
        set_rules(&site, mode, rules);
        site.pipe("check", &site.pipe("sign --from planner --to writer", "hello").exits(0).out)
            .exits(0);
    }
    site.run("audit tail --action gateway.policy").exits(0).prints("mode off").prints("* -> *");
    site.run("verify").exits(2).prints("unchecked_period");
    site.run("report --out report.html").exits(2);
    let page = site.read("report.html");
    let section =
        page.split_once("<section id=\"rules\">").unwrap().1.split_once("</section>").unwrap().0;
    let rows = Vec::from_iter(section.split("<tr class=\"row").skip(1));
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.contains("Off: "))), [false, true, false]);
    assert!(
        rows[2].contains("researcher, writer") && rows[2].contains("The end of the log"),
        "{section}"
    );
}

#[test]
fn the_report_shows_a_change_far_down_a_long_list_of_rules() {
    let site = Site::new();
    let long = String::from_iter((0..50).map(|n| format!("{{ from: 'a{n}', to: 'b' }},")));
    for last in ["{ from: 'planner', to: 'writer' }", "{ from: '*', to: 'writer' }"] {
        set_rules(&site, "enforce", &format!("[{long}{last}]"));
        site.pipe("handoff request --from planner --to writer", "task").exits(0);
    }
    site.run("report --out report.html").exits(2);
    let page = site.read("report.html");
    assert!(page.contains("Added: * -") && page.contains("Removed: planner -"), "{page}");
}
