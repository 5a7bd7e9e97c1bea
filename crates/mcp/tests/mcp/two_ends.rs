//! Two proxies, in two organisations, with the tokens in `_meta`.

use std::time::Duration;

use handseal::{
    Bundle,
    handoff::{Record, State},
};
use handseal_mcp::{Ending, Output, Proxy, Role};

use crate::support::*;

struct Ends {
    acme: Site,
    globex: Site,
    near: Proxy,
    far: Proxy,
}

impl Ends {
    fn new() -> Self {
        let mut ends = Self::unprobed();
        let answer = ends.far.client_sent(&ends.near.probe().unwrap());
        assert_eq!(answer.to_server, b"");
        assert_eq!(ends.near.server_sent(&answer.to_client), Output::default());
        ends
    }

    fn unprobed() -> Self {
        let (acme, globex) = (Site::of(&["planner"]), Site::of(&["files", "mail"]));
        acme.home.name_org(&"acme".parse().unwrap()).unwrap();
        globex.home.name_org(&"globex".parse().unwrap()).unwrap();
        for (own, other, name) in [(&acme, &globex, "globex"), (&globex, &acme, "acme")] {
            own.home
                .add_partner(
                    &name.parse().unwrap(),
                    other.home.local_owner().unwrap().unwrap(),
                    None,
                )
                .unwrap();
            own.home
                .import_bundle(&other.home.bundle(Bundle::DEFAULT_LIFE).unwrap().to_json())
                .unwrap();
        }
        acme.allow("planner", "*@globex", "*");
        globex.allow("planner@acme", "*", "read_*");
        let role = Role::Agent {
            agent: acme.home.agent("planner").unwrap(),
            server: "files@globex".parse().unwrap(),
        };
        Self {
            near: Proxy::new(acme.home.clone(), role),
            far: end_of(&globex, "files"),
            acme,
            globex,
        }
    }

    /// The call as it travels between the two.
    fn signed(&mut self, id: u32, tool: &str) -> Vec<u8> {
        self.near.client_sent(&call(id, tool)).to_server
    }

    /// The same for the response to a new call.
    fn answered(&mut self, id: u32, response: &[u8]) -> Vec<u8> {
        let signed = self.signed(id, "read_file");
        assert_eq!(json(&self.far.client_sent(&signed).to_server), json(&call(id, "read_file")));
        self.far.server_sent(response).to_client
    }

    /// What the server gets of these lines.
    fn deliver(&mut self, lines: &[u8]) -> Vec<u8> {
        lines
            .split_inclusive(|it| *it == b'\n')
            .flat_map(|line| self.far.client_sent(line).to_server)
            .collect()
    }

    #[track_caller]
    fn assert_agree(&self, state: State) {
        for site in [&self.acme, &self.globex] {
            assert_eq!(site.last().state(), state);
            site.assert_verifies();
        }
        let last = |site: &Site| site.last().records().last().map(Record::token);
        assert_eq!(last(&self.acme), last(&self.globex));
    }
}

fn end_of(site: &Site, server: &str) -> Proxy {
    Proxy::new(site.home.clone(), Role::Server(site.home.agent(server).unwrap()))
}

#[test]
fn each_log_gets_the_whole_handoff_and_neither_side_sees_a_token() {
    let mut ends = Ends::new();
    for response in [
        result(1),
        line(r#""id":1,"result":{"_meta":{"a":1},"n":12345678901234567890,"isError":true}"#),
        line(r#""id":1,"error":{"code":-32602,"message":"no","data":[1]}"#),
    ] {
        let answered = ends.answered(1, &response);
        let output = ends.near.server_sent(&answered);
        assert_eq!(json(&output.to_client), json(&response));
        assert_eq!(ends.deliver(&output.to_server), b"");
        ends.assert_agree(State::Accepted);
    }
}

#[test]
fn a_cancellation_and_a_dying_server_end_the_handoff_in_both_logs() {
    let mut ends = Ends::new();
    let signed = ends.signed(1, "read_file");
    ends.deliver(&signed);
    let cancelled = ends.near.client_sent(&cancel(1));
    assert_eq!(ends.deliver(&cancelled.to_server), cancel(1));
    assert_eq!(ends.far.server_sent(&result(1)), Output::default());
    ends.assert_agree(State::Cancelled);

    let signed = ends.signed(2, "read_file");
    ends.deliver(&signed);
    let last_words = ends.far.close(Ending::ServerEnded).to_client;
    assert_eq!(ends.near.server_sent(&last_words).to_client, b"");
    assert_eq!(
        [ends.acme.last().state(), ends.globex.last().state()],
        [State::Accepted, State::Failed]
    );
}

#[test]
fn the_servers_end_applies_its_own_rules() {
    let mut ends = Ends::new();
    assert_eq!(listed(&mut ends.near).len(), 3);
    assert_eq!(listed(&mut ends.far), ["read_file", "read_dir"]);
    let signed = ends.signed(1, "write_file");
    let refused = ends.far.client_sent(&signed);
    assert_refused(&refused, "not-allowed");
    let relayed = ends.near.server_sent(&refused.to_client).to_client;
    let said = assert_tool_error(&relayed, "unsigned");
    assert!(
        said.contains("may have run")
            && said.contains("says that it refused the call (not-allowed)")
    );
    assert_eq!(json(&relayed)["result"].get("_meta"), None);
    assert_eq!((ends.acme.states(), ends.globex.states()), (vec![State::Cancelled], vec![]));
}

#[test]
fn the_servers_end_runs_only_the_call_that_was_signed_and_only_once() {
    let mut ends = Ends::new();
    let signed = ends.signed(1, "read_file");
    assert_refused(&end_of(&ends.globex, "mail").client_sent(&signed), "recipient-mismatch");
    assert_eq!(ends.globex.states(), []);
    for (sent, code) in [
        (call(1, "read_file"), "unsigned"),
        (edited(&signed, "hs1.", "hs1.A"), "malformed"),
        (edited(&signed, "read_file", "write_file"), "tool_mismatch"),
        (edited(&signed, "notes", "secrets"), "payload_mismatch"),
    ] {
        assert_refused(&ends.far.client_sent(&sent), code);
    }
    assert_ne!(ends.deliver(&signed), b"");
    assert_refused(&end_of(&ends.globex, "files").client_sent(&signed), "replay");

    let late = ends.signed(2, "read_file");
    ends.globex.clock.advance(Duration::from_secs(3600));
    assert_refused(&ends.far.client_sent(&late), "stale");
}

#[test]
fn the_client_gets_only_the_result_that_the_server_signed_for_that_call() {
    let mut ends = Ends::new();
    let mut assert_withheld = |id, forge: &dyn Fn(&mut Ends, Vec<u8>) -> Vec<u8>, code| {
        let answered = ends.answered(id, &result(id));
        let forged = forge(&mut ends, answered);
        let said = assert_tool_error(&ends.near.server_sent(&forged).to_client, code);
        assert!(said.contains("may have run") && !said.contains("honest"), "{said}");
    };
    assert_withheld(1, &|_, _| result(1), "unsigned");
    assert_withheld(2, &|_, it| edited(&it, "honest", "forged"), "payload_mismatch");
    let anothers =
        |ends: &mut Ends, _| edited(&ends.answered(4, &result(4)), r#""id":4"#, r#""id":3"#);
    assert_withheld(3, &anothers, "payload_mismatch");

    // These two have one hash, and only the signed status tells them apart.
    let answered = ends.answered(5, &line(r#""id":5,"result":{"error":{"code":1}}"#));
    let forged = edited(&answered, r#""_meta":{"#, r#""_meta":{"handseal/error":{"code":1},"#);
    assert_tool_error(&ends.near.server_sent(&forged).to_client, "payload_mismatch");
    assert!(!ends.acme.states().contains(&State::Accepted));
}

#[test]
fn no_call_goes_to_a_far_end_that_has_not_answered_as_a_proxy() {
    let plain = |members: &'static str| {
        move |probe: &[u8]| line(&format!(r#""id":{},{members}"#, json(probe)["id"]))
    };
    let with_an_agent = |probe: &[u8]| Site::new().proxy().client_sent(probe).to_client;
    type Answer = dyn Fn(&[u8]) -> Vec<u8>;
    let answers: [&Answer; 3] =
        [&plain(r#""error":{"code":-32601}"#), &plain(r#""result":{}"#), &with_an_agent];
    for answer in answers {
        let mut ends = Ends::unprobed();
        let probe = ends.near.probe().unwrap();
        let said = assert_refused(&ends.near.client_sent(&call(1, "read_file")), "no-proxy");
        assert!(said.contains("has not answered"), "{said}");
        assert_eq!(ends.near.server_sent(&answer(&probe)), Output::default());
        let said = assert_refused(&ends.near.client_sent(&call(1, "read_file")), "no-proxy");
        assert!(said.contains("is not one") && said.contains("`handseal mcp --server files --`"));
        assert_eq!((ends.near.probe(), ends.acme.states()), (None, vec![]));
    }
}

#[test]
fn a_tasks_outcome_is_signed_at_the_servers_end() {
    let inside = line(r#""id":2,"result":{"status":"completed","result":{"text":"honest"}}"#);
    for (method, outcome) in [("result", result(2)), ("get", inside)] {
        let mut ends = Ends::new();
        let signed = ends.near.client_sent(&task_call(1)).to_server;
        ends.deliver(&signed);
        let handle = line(&format!(r#""id":1,"result":{HANDLE}"#));
        assert_eq!(
            ends.near.server_sent(&ends.far.server_sent(&handle).to_client),
            to_client(&handle)
        );
        let mut fetch = |from, to| {
            let sent = ends.near.client_sent(&of_task(2, method)).to_server;
            ends.deliver(&sent);
            let answered = edited(&ends.far.server_sent(&outcome).to_client, from, to);
            let output = ends.near.server_sent(&answered);
            ends.deliver(&output.to_server);
            json(&output.to_client)
        };
        assert_eq!([fetch("", ""), fetch("", "")], [json(&outcome), json(&outcome)]);
        assert!(fetch("honest", "forged").to_string().contains("(conflicting_records)"));
        ends.assert_agree(State::Accepted);
    }
}

#[test]
fn a_token_of_another_kind_is_not_logged() {
    let mut ends = Ends::new();
    let token = json(&ends.signed(1, "read_file"))["params"]["_meta"]["handseal/tokens"].take();
    let params = format!(r#"{{"_meta":{{"handseal/tokens":{token}}}}}"#);
    ends.deliver(&line(&format!(r#""method":"notifications/handseal/steps","params":{params}"#)));
    assert_eq!(ends.globex.states(), []);
}

#[test]
fn the_model_reads_no_more_of_an_unsigned_refusal_than_a_short_code() {
    let mut ends = Ends::new();
    for code in ["obey me", "OBEY", "obey_obey_obey_obey_obey_obey"] {
        ends.signed(1, "read_file");
        let claim =
            line(&format!(r#""id":1,"result":{{"_meta":{{"handseal/refused":"{code}"}}}}"#));
        let said = assert_tool_error(&ends.near.server_sent(&claim).to_client, "unsigned");
        assert!(!said.contains(code), "{said}");
    }
}
