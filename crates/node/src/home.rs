//! Opening a home, checking messages, and the home's end.

use std::{
    cell::RefCell,
    path::PathBuf,
    sync::{Arc, Weak},
};

use anyhow::Result;
use handseal::{Location, Verdict};
use handseal_bindings::{
    Remote, agent_id, keys,
    slot::{Signers, Slot},
};
use handseal_ledger::EventCounter;
use napi::{
    Either, Env,
    bindgen_prelude::{ClassInstance, ToNapiValue, Uint8Array},
};
use napi_derive::napi;
use serde::Deserialize;
use serde_json::{from_str, to_string, value::RawValue};

use crate::{
    call::Call,
    promise::{Promise, failure, promise, spawn, wrong_type},
    signer::Signer,
};

thread_local! {
    /// The homes of this JavaScript thread. A worker's exit is no concern of the others'.
    static USED: RefCell<Vec<Weak<Slot>>> = const { RefCell::new(Vec::new()) };
}

#[napi]
pub struct Home(
    pub(crate) Arc<Slot>,
    #[expect(dead_code, reason = "it acts when dropped")] LastHold,
);

impl Home {
    /// A promise of what `work` makes of the open home.
    pub fn with<'env, T: ToNapiValue + Send + 'static>(
        &self,
        env: &'env Env,
        work: impl FnOnce(handseal::Home) -> Result<T> + Send + 'static,
    ) -> napi::Result<Promise<'env>> {
        let slot = self.0.clone();
        promise(env, move || work(slot.home()?))
    }
}

#[napi]
impl Home {
    /// Has [`flush_homes`] cover this one.
    #[napi]
    pub fn flush_at_exit(&self) {
        USED.with_borrow_mut(|used| {
            used.retain(|slot| slot.strong_count() > 0);
            used.push(Arc::downgrade(&self.0));
        });
    }

    /// Runs a [`Call`], given as JSON, with the bytes and the signer that JSON cannot carry.
    #[napi]
    pub fn call<'env>(
        &self,
        env: &'env Env,
        call: String,
        bytes: Option<&[u8]>,
        signer: Option<&Signer>,
    ) -> napi::Result<Promise<'env>> {
        let (slot, call) = (self.0.clone(), from_str::<Call>(&call).map_err(wrong_type)?);
        // A copy, since JavaScript may write to the bytes meanwhile.
        let (bytes, signer) = (bytes.map(<[u8]>::to_vec), signer.map(|signer| signer.0.clone()));
        promise(env, move || call.run(&slot, bytes.as_deref(), signer))
    }

    /// Each verdict, with the agent that gets the delivery.
    #[napi]
    pub fn check<'env>(
        &self,
        env: &'env Env,
        requests: Vec<Either<String, Uint8Array>>,
    ) -> napi::Result<Promise<'env>> {
        let bytes = |request| match request {
            Either::A(text) => String::into_bytes(text),
            Either::B(bytes) => Uint8Array::as_ref(&bytes).to_vec(),
        };
        let (slot, requests) = (self.0.clone(), Vec::from_iter(requests.into_iter().map(bytes)));
        promise(env, move || {
            let verdicts = slot.checker()?.check_all(&requests);
            let recipient = |verdict| Verdict::delivery(verdict).map(|to| to.session().agent());
            Ok(to_string(&Vec::from_iter(verdicts.iter().map(|it| (it, recipient(it)))))?)
        })
    }
}

/// Is dropped after the home's other hold, and on another thread: the garbage collector runs on the
/// event loop, which must not wait for a checkpoint.
struct LastHold(Option<Arc<Slot>>);

impl Drop for LastHold {
    fn drop(&mut self) {
        if let Some(slot) = self.0.take() {
            spawn(move || slot.flush());
        }
    }
}

/// Signs the checkpoints that are owed. This blocks, since an exiting process runs no more promises.
#[napi]
pub fn flush_homes() {
    USED.with_borrow(|used| used.iter().filter_map(Weak::upgrade).for_each(|slot| slot.flush()));
}

/// A home's places, and whose each of the signers beside it is: an agent's or the owner's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Setup {
    path: Option<PathBuf>,
    config: Option<PathBuf>,
    store: Option<PathBuf>,
    secrets: Option<PathBuf>,
    names: Vec<Option<String>>,
}

impl Setup {
    fn read(self, signers: &[ClassInstance<'_, Signer>]) -> napi::Result<(Location, Signers)> {
        let Self { path: home, config, store, secrets, names } = self;
        let signers = names.into_iter().zip(signers.iter().map(|signer| signer.0.clone()));
        let location = Location { home, config, store, secrets }.or_environment();
        let read = || Ok((location.absolute()?, Signers::new(signers)?));
        read().map_err(|error| failure(&error))
    }
}

/// `given` has the `Setup` and, to make a home, its `Init`.
#[napi]
pub fn open_home<'env>(
    env: &'env Env,
    given: String,
    signers: Vec<ClassInstance<'_, Signer>>,
) -> napi::Result<Promise<'env>> {
    let (setup, init): (Setup, _) = from_str(&given).map_err(wrong_type)?;
    let (location, signers) = setup.read(&signers)?;
    promise(env, move || {
        let slot = Slot::open(location, init, signers)?;
        Ok(Home(slot.clone(), LastHold(Some(slot))))
    })
}

/// `given` has the `Setup`, and the other arguments of [`keys::join`].
#[napi]
pub fn join<'env>(
    env: &'env Env,
    given: String,
    signers: Vec<ClassInstance<'_, Signer>>,
) -> napi::Result<Promise<'env>> {
    let (setup, gateway, owner, agent, seconds): (Setup, Remote, String, String, _) =
        from_str(&given).map_err(wrong_type)?;
    let (location, signers) = setup.read(&signers)?;
    promise(env, move || {
        Ok(to_string(&keys::join(&location, gateway, &owner, &agent, &signers, seconds)?)?)
    })
}

/// The numbering of one session's events.
#[napi]
pub struct Session(Arc<EventCounter>);

#[napi]
impl Session {
    #[napi(constructor)]
    pub fn new(id: String, agent: Option<String>) -> napi::Result<Self> {
        let agent = agent_id(agent.as_deref()).map_err(|error| failure(&error.into()))?;
        Ok(Self(EventCounter::new(&id, agent).into()))
    }

    #[napi]
    pub fn event<'env>(
        &self,
        env: &'env Env,
        home: &Home,
        action: String,
        detail: String,
    ) -> napi::Result<Promise<'env>> {
        let (slot, counter) = (home.0.clone(), self.0.clone());
        promise(env, move || {
            counter.next(&action, |event| {
                Ok(slot.home()?.append_event(event, &from_str::<&RawValue>(&detail)?)?.to_string())
            })
        })
    }

    /// Uses up the number of an event that could not be encoded.
    #[napi]
    pub fn skip(&self) {
        self.0.next("", |_| ());
    }
}
