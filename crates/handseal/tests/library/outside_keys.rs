//! Keys that a host's own signer holds, and signers that hang, fail or lie.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use handseal::{
    Added, Code, Error, GatewayAddress, Home, HomeOptions, JoinCode, KeyState, OutsideSigner,
    PublicKey, SignError, Signer,
    flow::{Client, Gateway, Message, Run},
    identity::Signature,
};

use crate::support::*;

const PATIENCE: Duration = Duration::from_secs(60);

/// Runs in place of a call, and may name the key that then signs.
type Hook = Box<dyn FnOnce() -> Result<Option<&'static str>, SignError> + Send>;

/// A service that holds the fixture key of this name.
#[derive(Clone)]
struct Service {
    name: &'static str,
    calls: Arc<AtomicUsize>,
    hooks: Arc<Mutex<BTreeMap<usize, Hook>>>,
}

impl Signer for Service {
    fn public(&self) -> PublicKey {
        key(self.name).public()
    }

    fn sign(&self, message: &[u8]) -> Result<Signature, SignError> {
        let hook = self.hooks.lock().unwrap().remove(&self.calls.fetch_add(1, Ordering::Relaxed));
        Ok(key(hook.map_or(Ok(None), |hook| hook())?.unwrap_or(self.name)).sign(message))
    }
}

impl Service {
    fn new(name: &'static str) -> Self {
        Self { name, calls: Arc::default(), hooks: Arc::default() }
    }

    fn signer(&self) -> OutsideSigner {
        OutsideSigner::host(self.clone(), PATIENCE).unwrap()
    }

    fn calls(&self) -> usize {
        self.calls.load(Ordering::Relaxed)
    }

    fn after(&self, calls: usize, hook: Hook) {
        self.hooks.lock().unwrap().insert(self.calls() + calls, hook);
    }

    /// Holds the next call that `work` makes until `meanwhile` is done.
    fn held<T: Send>(&self, work: impl FnOnce() -> T + Send, meanwhile: impl FnOnce()) -> T {
        let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        self.after(
            0,
            Box::new(move || {
                enter.send(()).unwrap();
                Ok(released.recv().ok().and(None))
            }),
        );
        thread::scope(|scope| {
            let working = scope.spawn(work);
            entered.recv_timeout(PATIENCE).unwrap();
            meanwhile();
            assert!(!working.is_finished());
            drop(release);
            working.join().unwrap()
        })
    }
}

/// A home whose owner and `main` are outside.
struct Outside {
    site: Site,
    owner: Service,
    main: Service,
}

impl Outside {
    fn empty() -> Self {
        Self { site: Site::empty(), owner: Service::new("owner"), main: Service::new("main") }
    }

    fn new() -> (Self, Home) {
        let outside = Self::empty();
        let home = outside.options().init(AGENTS, None).unwrap();
        assert_delivered(&home.check(hello(&home)));
        (outside, home)
    }

    fn options(&self) -> HomeOptions {
        self.site
            .options()
            .owner_signer(self.owner.signer())
            .agent_signer(id("main"), self.main.signer())
    }
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match fs::read(&path) {
        _ if path.ends_with("lock") => BTreeMap::new(),
        Ok(bytes) => [(path, bytes)].into(),
        Err(_) => files(&path),
    };
    paths.flat_map(read).collect()
}

/// Has each call of `service` that `change` makes fail and then lie, and at last lets it succeed.
#[track_caller]
fn assert_all_or_nothing<T>(
    site: &Site,
    service: &Service,
    calls: usize,
    change: impl Fn() -> Result<T, Error>,
) {
    let before = files(&site.path(""));
    for call in 0..calls {
        let faults: [(Hook, _); 2] = [
            (Box::new(|| Err(SignError("it is down".into()))), "host: it is down"),
            (Box::new(|| Ok(Some("other"))), "host: it returned a wrong signature"),
        ];
        for (fault, cause) in faults {
            service.after(call, fault);
            let error = change().err().unwrap();
            assert!(
                error.code() == Code::Unavailable && error.to_string().contains(cause),
                "{error}"
            );
            assert!(files(&site.path("")) == before, "call {call} left a change");
        }
    }
    let so_far = service.calls();
    change().unwrap();
    assert_eq!(service.calls() - so_far, calls);
}

#[test]
fn a_signer_that_fails_or_lies_at_any_call_leaves_no_half_made_change() {
    let empty = Outside::empty();
    assert_all_or_nothing(&empty.site, &empty.owner, 3, || empty.options().init(AGENTS, None));

    let (outside, home) = Outside::new();
    let Outside { site, owner, main } = &outside;
    assert_all_or_nothing(site, main, 1, || home.agent("main")?.request_with(&opening("a", "ops")));
    assert_all_or_nothing(site, main, 1, || home.agent("main")?.cancel("a", None));
    assert_all_or_nothing(site, owner, 2, || home.add_key(&id("new"), None));
    assert_all_or_nothing(site, owner, 3, || home.rotate_key(&id("ops"), None));
    assert_all_or_nothing(site, owner, 3, || home.revoke_key(&id("qa"), None, None));
    assert_all_or_nothing(site, owner, 1, || home.add_log_key(Some(key("log").public())));

    let (second, third) = (Service::new("second"), Service::new("third"));
    let home = outside.options().owner_signer(second.signer()).open().unwrap();
    assert_all_or_nothing(site, owner, 1, || home.rotate_owner(&[]));
    let options = outside.options().owner_signer(second.signer());
    let home = options.owner_signer(third.signer()).open().unwrap();
    assert_all_or_nothing(site, &third, 8, || home.rotate_owner(&[]));
    assert_eq!(home.local_owner().unwrap(), Some(third.public()));
    assert_eq!(issues(&exported(site, &home, owner.public())), [""; 0]);

    let back = site.options().owner_signer(third.signer()).owner_signer(owner.signer());
    assert!(matches!(back.open().unwrap().rotate_owner(&[]), Err(Error::KeySpent)));
}

#[test]
fn a_hosts_signer_that_cannot_sign_gets_no_key_registered() {
    let empty = Outside::empty();
    assert_all_or_nothing(&empty.site, &empty.main, 1, || empty.options().init(AGENTS, None));

    let (Outside { site, .. }, second, third) =
        (Outside::new().0, Service::new("second"), Service::new("third"));
    let options = site.options().owner_signer(Service::new("owner").signer());
    let options = options.agent_signer(id("ops"), second.signer());
    let home = options.agent_signer(id("new"), third.signer()).open().unwrap();
    assert_all_or_nothing(&site, &second, 1, || home.rotate_key(&id("ops"), None));
    assert_all_or_nothing(&site, &third, 1, || home.add_key(&id("new"), None));
}

#[test]
fn an_approval_that_fails_does_not_retire_the_old_key() {
    let (Outside { site, owner, main }, home) = Outside::new();
    let code = JoinCode::sign(id("main"), &key("second"), owner.public(), Some(&main)).unwrap();
    assert_all_or_nothing(&site, &owner, 3, || home.approve(&code, false));
}

#[test]
fn a_signer_that_fails_does_not_cut_the_other_agents_of_its_home_off() {
    let (outside, owner) = Outside::new();
    let (gateway, far) = (Gateway::start(&owner).unwrap(), Site::empty());
    let (first, second) = (Service::new("first"), Service::new("second"));
    let options = || {
        far.options().agent_signer(id("a"), first.signer()).agent_signer(id("b"), second.signer())
    };
    let join = |name| {
        let address = GatewayAddress { url: "ws://localhost".into(), ca: None };
        let joining = options().join(address, outside.owner.public(), &id(name)).unwrap();
        owner.approve(joining.code(), false).unwrap();
        joining.poll(&gateway).unwrap().unwrap()
    };
    let [_, home] = ["a", "b"].map(join);
    first.after(0, Box::new(|| Err(SignError("it is down".into()))));
    home.sync_keys(&gateway).unwrap();

    // A key on disk cannot hang, and so goes first.
    let (home, calls) = (join("c"), first.calls());
    home.sync_keys(&gateway).unwrap();
    assert_eq!(first.calls(), calls);
    gateway.stop(PATIENCE);
}

#[test]
fn a_signer_that_hangs_times_out() {
    let (outside, _) = Outside::new();
    let (release, released) = mpsc::channel::<()>();
    outside.main.after(0, Box::new(move || Ok(released.recv().ok().and(None))));
    let hasty = OutsideSigner::host(outside.main.clone(), Duration::from_millis(20)).unwrap();
    let home = outside.site.options().agent_signer(id("main"), hasty).open().unwrap();
    let error = home.agent("main").unwrap().request("ops", TASK).unwrap_err();
    assert_eq!(error.to_string(), "the signer failed: host: it did not answer within 20ms");
    drop(release);
    assert_eq!(home.handoffs().unwrap(), []);
}

#[test]
fn a_step_is_signed_with_no_lock_held_and_judged_again() {
    let (outside, home) = Outside::new();
    let [main, ops, _] = agents(&home);
    let request = |name: &str| main.request_with(&opening(name, "ops"));

    // A retry that overtakes it gives both the same record.
    let mut first = None;
    let second = outside.main.held(|| request("a"), || first = request("a").ok());
    assert_eq!(second.unwrap().hash(), first.unwrap().hash());
    let calls = outside.main.calls();
    request("a").unwrap();
    assert_eq!(outside.main.calls(), calls);

    let late =
        outside.main.held(|| main.cancel("a", None), || drop(ops.decline("a", None).unwrap()));
    assert_eq!(late.unwrap_err().code(), main.cancel("a", None).unwrap_err().code());

    // A parent that is recorded meanwhile passes its hop budget on.
    let (mut parent, mut child) = (opening("parent", "main"), opening("child", "qa"));
    (parent.hops, child.parent) = (Some(3), parent.id.clone());
    let child = outside.main.held(
        || main.request_with(&child),
        || {
            drop(main.ack(&ops.request_with(&parent).unwrap(), TASK).unwrap());
        },
    );
    assert_eq!(child.unwrap().body().step.terms().unwrap().hops, Some(2));

    let revoke =
        || assert_eq!(home.revoke_key(&id("main"), None, None).unwrap(), key("main").public());
    assert_eq!(
        outside.main.held(|| request("b"), revoke).unwrap_err().code().as_str(),
        "key_revoked"
    );
}

#[test]
fn a_change_of_keys_is_signed_with_no_lock_held_and_loses_no_other() {
    let (outside, home) = Outside::new();
    let added = outside.owner.held(
        || home.add_key(&id("slow"), None),
        || {
            outside.site.wait(1);
            assert_delivered(&home.check(hello(&home)));
            home.revoke_key(&id("qa"), None, None).unwrap();
        },
    );
    assert!(matches!(added, Ok(Added::Registered(_))));
    let active = home.keys().unwrap().into_iter().filter(|key| key.state == KeyState::Active);
    assert_eq!(Vec::from_iter(active.map(|key| key.agent_id)), ["main", "ops", "slow"].map(id));
    assert_verifies(&home);
}

#[test]
fn what_an_agent_signs_while_a_slow_owner_does_stays_valid() {
    let (outside, home) = Outside::new();
    let (site, send) = (&outside.site, || home.agent("ops").unwrap().sign("qa", "hello").unwrap());
    let mut on_its_way = None;
    let rotated = outside.owner.held(
        || home.rotate_key(&id("ops"), None),
        || {
            site.wait(5);
            on_its_way = Some(send());
        },
    );
    rotated.unwrap();
    assert_delivered(&home.check(on_its_way.unwrap()));

    let revoked = outside.owner.held(
        || home.revoke_key(&id("ops"), None, None),
        || {
            site.wait(5);
            assert_delivered(&home.check(send()));
        },
    );
    revoked.unwrap();
    assert_verifies(&home);

    let next = outside.options().owner_signer(Service::new("second").signer()).open().unwrap();
    let rotated = outside.owner.held(
        || next.rotate_owner(&[]),
        || {
            site.wait(5);
            assert_delivered(&home.check(hello(&home)));
        },
    );
    rotated.unwrap();
    assert_verifies(&next);
    assert!(exported(site, &next, outside.owner.public()).is_clean());
}

#[test]
fn a_signer_that_hangs_delays_no_other_agent_on_a_gateway() {
    let (outside, home) = Outside::new();
    let gateway = Gateway::start(&home).unwrap();
    let [main, ops, qa] = agents(&home).map(|agent| Client::new(agent, gateway.clone()));
    let _serving = ops.serve(|_: &Run| Ok(Some("heard".into()))).unwrap();
    let ask = |client: &Client| {
        let reply = client.send_with(Message::new("ops", "hello")).unwrap().reply;
        assert!(reply.unwrap().contains("heard"));
    };
    // As it connects, and then as it sends.
    for _ in 0..2 {
        outside.main.held(|| ask(&main), || ask(&qa));
    }
    gateway.stop(PATIENCE);
}

#[test]
fn an_agent_reconnects_once_its_signer_is_back() {
    /// More than the refusals after which an agent gives up.
    const FAILURES: usize = 8;
    let (outside, home) = Outside::new();
    let (gateway, second) = (Gateway::start(&home).unwrap(), Service::new("second"));
    let home = outside.options().agent_signer(id("main"), second.signer()).open().unwrap();
    let main = Client::new(home.agent("main").unwrap(), gateway.clone());
    let _serving = main.serve(|_: &Run| Ok(None)).unwrap();
    // The first call is the rotation's test.
    for call in 1..=FAILURES {
        second.after(call, Box::new(|| Err(SignError("it is down".into()))));
    }
    let (tell, told) = mpsc::channel();
    second.after(FAILURES + 1, Box::new(move || Ok(tell.send(()).ok().and(None))));
    // The gateway drops the old key's connection.
    home.rotate_key(&id("main"), None).unwrap();
    told.recv_timeout(PATIENCE).unwrap();
    gateway.stop(PATIENCE);
}

#[test]
fn a_signer_that_is_not_the_key_in_force_is_not_passed_over() {
    let (site, _) = Site::new();
    let other = || Service::new("other").signer();
    let home =
        site.options().agent_signer(id("main"), other()).owner_signer(other()).open().unwrap();
    assert!(matches!(home.agent("main").unwrap().sign("ops", "hi"), Err(Error::OtherKeyInFile(_))));
    assert!(matches!(home.add_key(&id("new"), None), Err(Error::OtherKeyInFile(_))));

    let twice = Site::empty();
    let options = twice.options().agent_signer(id("main"), other());
    let (both, with_owner) =
        (options.clone().agent_signer(id("ops"), other()), options.owner_signer(other()));
    assert!(matches!(both.init(AGENTS, None), Err(Error::KeyInUse(_))));
    assert!(matches!(with_owner.init(AGENTS, None), Err(Error::KeyIsOwners)));
}

#[test]
fn stored_key_files_of_version_2_open() {
    let site = Site::stored("");
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/stored/3/signers");
    let text = |name| fs::read(stored.join(format!("{name}.json"))).unwrap();
    site.write("secrets/agent-keys/main.json", text("main"));
    site.write("secrets/agent-keys/ops.json", text("ops"));
    let home =
        site.options().agent_signer(id("main"), Service::new("main").signer()).open().unwrap();
    let outside =
        home.keys().unwrap().into_iter().filter_map(|key| Some((key.public_key, key.signer?)));
    let expected = [("main", "host"), ("ops", "ssh-agent:ops.pub")];
    assert_eq!(Vec::from_iter(outside), expected.map(|(name, at)| (key(name).public(), at.into())));
    assert_delivered(&home.check(hello(&home)));

    site.write(LOG_KEY, text("main"));
    assert!(site.restart().log_key().unwrap_err().to_string().contains("cannot be outside"));
}

#[test]
fn a_code_is_approved_whole_and_under_the_keys_that_it_changes() {
    let (Outside { site, owner, .. }, home) = Outside::new();
    let code = |agent, next| {
        handseal::JoinCode::sign(id(agent), &key(next), owner.public(), Some(&key(agent))).unwrap()
    };
    let [first, second] = ["first", "second"].map(|name| {
        home.add_key(&id(name), Some(key(name).public())).unwrap();
        code(name, if name == "first" { "next" } else { "thief's" })
    });
    assert_all_or_nothing(&site, &owner, 3, || home.approve(&first, false));

    // The key that signed the code is revoked while the owner's signer is at work.
    let revoke = || assert!(home.revoke_key(&id("second"), None, None).is_ok());
    let approved = owner.held(|| home.approve(&second, false), revoke);
    assert!(matches!(approved, Err(Error::NameHasHadKey(_))), "{approved:?}");
}
