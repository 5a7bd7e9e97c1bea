//! MCP's lines, from a client and from a server, and the bytes that are hashed for them.

use handseal::Home;
use handseal_mcp::{Ending, Output, Proxy, Role, canonical};
use serde_json::{Value, value::RawValue};

use crate::{Harness, fixtures::Site, properties::assert_same_json};

pub(super) fn harness() -> Harness {
    let mut site = Site::new();
    Box::new(move |bytes| {
        site.renew();
        let home = &site.home;
        let [main, ops] = ["main", "ops"].map(|name| home.agent(name).unwrap());
        let proxy = |role| Proxy::new(home.clone(), role);
        let mut both = proxy(Role::Both { agent: main.clone(), server: ops.clone() });
        let mut near = proxy(Role::Agent { agent: main, server: ops.id().clone() });
        let [mut far, mut unsigned] = [ops.clone(), ops].map(|ops| proxy(Role::Server(ops)));
        let probed = far.client_sent(&near.probe().unwrap());
        assert_eq!(near.server_sent(&probed.to_client), Output::default());

        let mut is_passed = false;
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            hash(line);
            let (before, passed) = (last_record(home), both.client_sent(line).to_server);
            assert!(!has_call(&passed) || last_record(home) > before, "a call was not logged");
            assert!(!has_call(&unsigned.client_sent(line).to_server), "a call was not signed");
            is_passed |= !passed.is_empty();
            drop(both.server_sent(line));

            relay(&near.client_sent(line).to_server, |line| far.client_sent(line));
            relay(&far.server_sent(line).to_client, |line| near.server_sent(line));
        }
        for proxy in [both, near, far] {
            drop(proxy.close(Ending::ServerEnded));
        }
        is_passed
    })
}

/// What is hashed for a value reads back as that value, and is hashed as itself.
fn hash(line: &[u8]) -> Option<()> {
    let hashed = canonical(serde_json::from_slice(line).ok()?).ok()?;
    assert_same_json(line, hashed.as_bytes());
    assert_eq!(canonical(&RawValue::from_string(hashed.clone()).unwrap()).unwrap(), hashed);
    Some(())
}

fn relay(lines: &[u8], mut to: impl FnMut(&[u8]) -> Output) {
    lines.split_inclusive(|byte| *byte == b'\n').for_each(|line| drop(to(line)));
}

/// Whether a server could find a call in these lines, even one that ends a line at a carriage return.
fn has_call(lines: &[u8]) -> bool {
    let messages =
        lines.split(|byte| b"\r\n".contains(byte)).flat_map(serde_json::from_slice::<Value>);
    messages.into_iter().any(|message| message["method"] == "tools/call")
}

fn last_record(home: &Home) -> Option<u64> {
    Some(home.store().snapshot().unwrap().read_back().next()?.unwrap().cursor)
}
