//! Lays out `fixtures/stored/1`, and checks what is in its gateway's state, whatever the store.

use std::{process::Command, sync::mpsc};

use handseal::flow::{Client, Gateway, Message, Run, Task};

use super::*;

impl Site {
    /// The stored home with its sub-folder `overlay` copied over it, just after its last record.
    pub(crate) fn stored(overlay: &str) -> Self {
        let site = Self::empty();
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/stored/1");
        for folder in [stored.join("."), stored.join(overlay).join(".")] {
            let copy = Command::new("cp").arg("-R").args([folder, site.path("")]).status();
            assert!(copy.unwrap().success());
        }
        site.write(CHAIN_KEY, &*ChainKey::file_for(&seed("chain")));
        site.write_key(LOG_KEY, "log");
        site.write_key(OWNER_KEY, "owner");
        site.write_key("secrets/agent-keys/main.json", "main");
        site.write_key("secrets/agent-keys/ops.json", "ops");
        site.wait(10);
        site
    }

    /// Each entry has to show its effect.
    pub(crate) fn assert_gateway_carries_on(&self, home: &Home) {
        let (before, gateway) = (records(home.store()).len(), Gateway::start(home).unwrap());
        let client = |name| Client::new(home.agent(name).unwrap(), gateway.clone());
        let (main, operator) = (client("main"), Client::operator(home.clone(), gateway.clone()));
        let key = |text: &str| Some(text.to_owned());
        let keyed = |to, text| Message { idempotency_key: key(text), ..Message::new(to, text) };
        let spawn = |job| main.spawn(Task { idempotency_key: key(job), ..Task::new("ops", job) });
        // Nobody serves yet, so a second run would be refused.
        let chat = main.send_with(Message { sibling: Some(Vec::new()), ..keyed("ops", "chat") });
        let answers = [main.send_with(keyed("ops", "hi")), chat, spawn("green"), spawn("fail")];
        let first: Value = self.read("answers.json").parse().unwrap();
        // Version 1 kept a reply without its signature, so a client can only take it as unsigned.
        let mut answers = json!(answers.map(Result::unwrap));
        assert_eq!(answers[0]["reasons"][0]["code"], "unsigned");
        let words = first[0]["reply"].as_str().unwrap().lines().nth_back(1).unwrap();
        assert!(answers[0]["reply"].as_str().unwrap().contains(words));
        for member in ["reply", "reasons", "verified"] {
            answers[0][member] = first[0][member].clone();
        }
        assert_eq!(answers, first);
        for open in [spawn("slow"), operator.send_with(keyed("main", "slow"))] {
            assert_eq!(open.unwrap().reasons[0].code, "cut-short");
        }

        let ((tell, told), patience) = (mpsc::channel(), Duration::from_secs(60));
        let listen = move |run: &Run| Ok(tell.send(run.message.clone()).map(|()| None)?);
        let _serving = ["ops", "main"].map(|name| client(name).serve(listen.clone()).unwrap());
        let heard = [(); 4].map(|()| told.recv_timeout(patience).unwrap()).concat();
        for words in ["did green", "\"fail\" has no", "\"slow\" has no", "full: 1\n- red"] {
            assert!(heard.contains(words), "no {words:?} in {heard}");
        }
        gateway.stop(patience);
        // The announce that had been handed over, and the two open runs.
        let new = records(home.store()).split_off(before);
        let lost = new.iter().filter(|record| record["action"] == "gateway.drop");
        let mut senders = Vec::from_iter(lost.map(|record| record["identity"].as_str()));
        // Open runs are cut in no particular order.
        senders.sort_unstable();
        assert_eq!(senders, [None, Some("main"), Some("ops")]);
    }
}
