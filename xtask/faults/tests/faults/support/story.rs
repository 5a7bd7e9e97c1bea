//! Short runs of work, for a fault to strike at any point. Each step can be tried again.

use std::time::Duration;

use handseal::{
    Added, Home,
    flow::{Client, Gateway, Status, Task},
    handoff::{Opening, Record},
};

use super::{Outcome, Promise, Promises, Site, altered, deliver, ensure, hello, id, reject, until};

pub(crate) type Step = fn(&mut Stage) -> Outcome;

pub(crate) struct Story {
    pub(crate) name: &'static str,
    pub(crate) set: fn() -> Stage,
    pub(crate) steps: &'static [Step],
}

pub(crate) const STORIES: [Story; 9] = [
    Story {
        name: "messages",
        set: fresh,
        steps: &[message, forgery, message, restart, replay, message, restart],
    },
    Story { name: "handoffs", set: fresh, steps: &[request, ack, restart, result, accept] },
    Story {
        name: "keys",
        set: fresh,
        steps: &[add, message, rotate, revoke, rotate_owner, message],
    },
    Story { name: "import", set: following, steps: &[import, message] },
    // These two begin with a registry that is in no log, as `init` or a crash leaves it.
    Story { name: "first rotation", set: fresh, steps: &[rotate_owner] },
    Story { name: "first import", set: following_unlogged, steps: &[import] },
    Story { name: "recover", set: broken, steps: &[recover, restart] },
    Story { name: "gateway", set: fresh, steps: &[send, send_astray, send] },
    Story { name: "spawn", set: fresh, steps: &[spawn, restart, hear] },
];

impl Story {
    pub(crate) fn named(name: &str) -> &'static Self {
        STORIES.iter().find(|story| story.name == name).unwrap()
    }
}

pub(crate) struct Stage {
    gateway: Option<Gateway>,
    pub(crate) home: Home,
    pub(crate) promises: Promises,
    pub(crate) was_broken: bool,
    exported: String,
    sent: usize,
    // Last, since a home that is dropped writes a checkpoint.
    pub(crate) site: Site,
}

impl Stage {
    fn on(site: Site) -> Self {
        let (home, promises, exported) = (site.open(), Promises::default(), String::new());
        Self { gateway: None, home, promises, was_broken: false, exported, sent: 0, site }
    }

    /// Ends the process, and starts another.
    pub(crate) fn restart(&mut self) {
        self.gateway.take().inspect(|gateway| gateway.stop(Duration::ZERO));
        self.home = self.site.open();
    }

    /// The gateway, and `ann`'s client of it.
    fn gateway(&mut self) -> Outcome<(Gateway, Client)> {
        let gateway = self.gateway.clone().map_or_else(|| Gateway::start(&self.home), Ok)?;
        self.gateway = Some(gateway.clone());
        self.sent += 1;
        gateway.wait_until_idle();
        Ok((gateway.clone(), Client::new(self.home.agent("ann")?, gateway)))
    }

    fn token(&self, record: &Record) -> Outcome {
        self.promises.add(Promise::Token(record.token()));
        Ok(())
    }

    fn added(&self, added: Added) -> Outcome {
        let Added::Registered(key) = added else { panic!("{added:?}") };
        self.promises.add(Promise::Logged(key.to_string()));
        Ok(())
    }
}

fn fresh() -> Stage {
    Stage::on(Site::new())
}

fn following() -> Stage {
    let other = Site::new();
    let issuer = other.open();
    let stage = Stage::on(Site::following(&issuer));
    issuer.add_key(&id("cat"), None).unwrap();
    issuer.rotate_owner(&[]).unwrap();
    Stage { exported: issuer.export_keys().unwrap(), ..stage }
}

fn following_unlogged() -> Stage {
    let mut stage = following();
    stage.restart();
    std::fs::remove_dir_all(stage.site.path("chain")).unwrap();
    for file in ["identity/watermark.json", "identity/watermark-latest"] {
        std::fs::remove_file(stage.site.path(file)).unwrap();
    }
    stage
}

fn broken() -> Stage {
    let mut stage = fresh();
    for step in [add, revoke, message, message, restart] {
        step(&mut stage).unwrap();
    }
    stage.site.break_log();
    Stage { was_broken: true, ..stage }
}

fn restart(stage: &mut Stage) -> Outcome {
    stage.restart();
    Ok(())
}

fn message(stage: &mut Stage) -> Outcome {
    let delivered = deliver(&stage.home, hello(&stage.home));
    let is_outage = |error: &dyn ToString| error.to_string().starts_with("[\"unavailable:");
    ensure!(delivered.as_ref().err().is_none_or(|error| is_outage(error)), "wrong: {delivered:?}");
    stage.promises.add(delivered?);
    Ok(())
}

fn forgery(stage: &mut Stage) -> Outcome {
    stage.promises.add(reject(&stage.home, altered(&hello(&stage.home)))?);
    Ok(())
}

fn replay(stage: &mut Stage) -> Outcome {
    let Promise::Delivered(first) = stage.promises.so_far().remove(0) else { unreachable!() };
    stage.promises.add(reject(&stage.home, *first)?);
    Ok(())
}

fn request(stage: &mut Stage) -> Outcome {
    let mut opening = Opening::new(id("bob"), "task");
    opening.id = Some("job".parse()?);
    stage.token(&stage.home.agent("ann")?.request_with(&opening)?)
}

fn ack(stage: &mut Stage) -> Outcome {
    stage.token(stage.home.agent("bob")?.ack("job", "task")?.ack())
}

fn result(stage: &mut Stage) -> Outcome {
    stage.token(&stage.home.agent("bob")?.resume("job")?.result("output")?)
}

fn accept(stage: &mut Stage) -> Outcome {
    stage.token(&stage.home.agent("ann")?.accept("job", "output")?)
}

fn add(stage: &mut Stage) -> Outcome {
    stage.added(stage.home.add_key(&id("cat"), None)?)
}

fn rotate(stage: &mut Stage) -> Outcome {
    stage.added(stage.home.rotate_key(&id("bob"), None)?)
}

fn revoke(stage: &mut Stage) -> Outcome {
    stage.promises.add(Promise::Revoked(stage.home.revoke_key(&id("cat"), None, None)?));
    Ok(())
}

fn rotate_owner(stage: &mut Stage) -> Outcome {
    stage.added(Added::Registered(stage.home.rotate_owner(&[])?))
}

fn import(stage: &mut Stage) -> Outcome {
    stage.home.import_keys(&stage.exported)?;
    stage.added(Added::Registered(stage.home.public_key(&id("cat"))?))
}

fn recover(stage: &mut Stage) -> Outcome {
    Ok(stage.home.recover().map(drop)?)
}

fn send(stage: &mut Stage) -> Outcome {
    let (gateway, ann) = stage.gateway()?;
    let _bob = stage.promises.serve(&stage.home, gateway)?;
    let answer = stage.promises.send(&ann, &format!("note {}", stage.sent))?;
    let is_outage = answer.reasons.iter().any(|cause| cause.code == "unavailable");
    ensure!(answer.status != Status::Rejected || is_outage, "wrong: {answer:?}");
    ensure!(answer.status == Status::Ok, "{answer:?}");
    Ok(())
}

fn send_astray(stage: &mut Stage) -> Outcome {
    let (_, ann) = stage.gateway()?;
    stage.promises.send_astray(&ann, &stage.sent.to_string())
}

/// `ann` takes no runs yet, so the announce has to wait.
fn spawn(stage: &mut Stage) -> Outcome {
    let (gateway, ann) = stage.gateway()?;
    let _bob = stage.promises.serve(&stage.home, gateway)?;
    let text = format!("note {}", stage.sent);
    until(|| {
        let answer =
            ann.spawn(Task { idempotency_key: Some(text.clone()), ..Task::new("bob", &text) })?;
        ensure!(matches!(answer.status, Status::Accepted | Status::Ok), "{answer:?}");
        Ok(answer.status == Status::Ok)
    })?;
    stage.promises.add(Promise::Waiting(text));
    Ok(())
}

fn hear(stage: &mut Stage) -> Outcome {
    // A gateway calls itself unhealthy from a failure until it has logged something.
    send_astray(stage)?;
    let (gateway, _) = stage.gateway()?;
    let _bob = stage.promises.serve(&stage.home, gateway.clone())?;
    stage.promises.hear(&stage.home, &gateway)
}
