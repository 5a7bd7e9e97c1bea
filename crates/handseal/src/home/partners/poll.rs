//! Fetches partners' bundles, on request or in the background. No check waits for this.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use handseal_core::OrgName;
use handseal_flow::{BundleUrl, Fetch, Polling};
use handseal_identity::{
    Bundle, BundleFault, Partner, PartnerChange, PartnerFault, PublicKey, random,
};
use handseal_ledger::Imported;

use crate::{Error, Home, LedgerError};

const TICK: Duration = Duration::from_millis(200);
/// A command that ends sooner than this many ticks does none of this work. The log is read as often.
const TICKS_PER_READING: u64 = 5;
/// Sockets, which a gateway keeps free for itself. Partners that failed last time get half.
const MAX_IN_FLIGHT: usize = 32;
/// A key that is not in a partner's bundle brings the next poll forward, but not to less than this.
const SOONEST: Duration = Duration::from_secs(2);
/// A partner's changes may take 16 MiB of the log at once, and as much again in each day.
const ALLOWANCE: (Duration, u32) = (Duration::from_secs(86_400), 16 << 20);

/// A partner, and what became of its bundle.
type Refreshed = (OrgName, Result<Imported, Error>);
type Fetched = (OrgName, io::Result<Vec<u8>>);

impl Home {
    /// [Adds a partner](Self::add_partner), and takes in the bundle at its `url`. If that is another
    /// organisation's or another owner's, nothing changes. The inner error is any other cause for
    /// which there is no bundle yet: the partner may not be serving, and is added all the same.
    pub fn add_partner_at(
        &self,
        org: &OrgName,
        owner: PublicKey,
        url: &BundleUrl,
        fetch: &dyn Fetch,
    ) -> Result<Result<Imported, Error>, Error> {
        let (done, fetched) = mpsc::channel();
        fetch.fetch(url, Bundle::MAX_BYTES, Box::new(move |body| drop(done.send(body))));
        let bundle = parse(fetched.recv().unwrap_or_else(|gone| Err(io::Error::other(gone))));
        bundle.iter().try_for_each(|it| it.check_is_of(org, owner)).map_err(LedgerError::from)?;
        self.add_partner(org, owner, Some(url))?;
        Ok(bundle.and_then(|bundle| Ok(self.checker.partners().import(&bundle)?)))
    }

    /// Fetches and imports the bundles of these partners or, with none, of all that have a URL.
    /// One that fails removes nothing, and stops no other.
    pub fn refresh_partners(
        &self,
        fetch: &dyn Fetch,
        only: &[OrgName],
    ) -> Result<Vec<Refreshed>, Error> {
        self.checker.sync_keys()?;
        let known = self.checker.keys_in_force().partners.clone();
        let named = only.iter().map(|org| known.get(org.as_str()));
        let all = known.all().flatten().filter(|it| only.is_empty() && it.url().is_some()).map(Ok);
        let partners =
            named.chain(all).collect::<Result<Vec<_>, _>>().map_err(LedgerError::from)?;
        let ((done, fetched), mut waiting) = (mpsc::channel(), partners.iter());
        waiting.by_ref().take(MAX_IN_FLIGHT).for_each(|partner| begin(fetch, partner, &done));
        let mut outcomes =
            Vec::from_iter(fetched.iter().take(partners.len()).map(|(org, body)| {
                waiting.next().into_iter().for_each(|partner| begin(fetch, partner, &done));
                let imported = read(&org, body)
                    .and_then(|bundle| Ok(self.checker.partners().import(&bundle)?));
                (org, imported)
            }));
        outcomes.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(outcomes)
    }

    /// Fetches each partner's bundle in the background, about once a minute, until the result is dropped.
    pub fn poll_partners(&self, fetch: impl Fetch + 'static) -> Result<Polling, Error> {
        let (done, fetched) = mpsc::channel();
        let mut poller = Poller {
            home: self.clone(),
            fetch: Box::new(fetch),
            done,
            fetched,
            turns: HashMap::new(),
        };
        Ok(Polling::every(TICK, move |round| poller.tick(round))?)
    }
}

struct Poller {
    home: Home,
    fetch: Box<dyn Fetch>,
    done: mpsc::Sender<Fetched>,
    fetched: mpsc::Receiver<Fetched>,
    turns: HashMap<OrgName, Turn>,
}

/// Where the polling of one partner stands.
struct Turn {
    began: Instant,
    /// How much of the interval to wait, so that homes which started together drift apart.
    share: f64,
    is_in_flight: bool,
    failure: Option<String>,
    /// When what it has added to the log will have been paid off.
    paid_off: Instant,
}

impl Poller {
    fn tick(&mut self, round: u64) {
        if round < TICKS_PER_READING || self.home.checker.keys_in_force().org().is_none() {
            return;
        }
        // The log that cannot be read is reported by whoever needs it.
        if round.is_multiple_of(TICKS_PER_READING) && self.home.checker.sync_keys().is_err() {
            return;
        }
        while let Ok((org, body)) = self.fetched.try_recv() {
            let logged = read(&org, body).and_then(|bundle| self.take(&bundle));
            let Some(turn) = self.turns.get_mut(&org) else { continue };
            let failure = logged.as_ref().err().map(Error::to_string);
            if let Some(cause) = failure.as_ref().filter(|_| turn.failure.is_none()) {
                tracing::warn!(
                    "partner \"{org}\" could not be refreshed, and keeps its last bundle: {cause}"
                );
            }
            turn.end(logged.unwrap_or(0), failure);
        }
        self.begin_due();
    }

    fn begin_due(&mut self) {
        let (keys, interval) = (self.home.checker.keys_in_force(), self.home.config().partner_poll);
        let is_failing = |turns: &HashMap<_, Turn>, org: &OrgName| {
            turns.get(org).is_some_and(|it| it.failure.is_some())
        };
        let is_due = |partner: &Arc<Partner>| {
            self.turns.get(partner.org()).is_none_or(|turn| turn.is_due(partner, interval))
        };
        let mut due = Vec::from_iter(
            keys.partners.all().flatten().filter(|it| it.url().is_some()).filter(is_due),
        );
        due.sort_by_key(|it| {
            (is_failing(&self.turns, it.org()), self.turns.get(it.org()).map(|turn| turn.began))
        });
        for (in_flight, partner) in
            (self.turns.values().filter(|turn| turn.is_in_flight).count()..).zip(due)
        {
            if in_flight
                >= if is_failing(&self.turns, partner.org()) {
                    MAX_IN_FLIGHT / 2
                } else {
                    MAX_IN_FLIGHT
                }
            {
                break;
            }
            let (now, [jitter]) = (Instant::now(), random().unwrap_or_default());
            let (failure, paid_off) = self
                .turns
                .remove(partner.org())
                .map_or((None, now), |last| (last.failure, last.paid_off));
            let turn = Turn {
                began: now,
                share: 0.95 - f64::from(jitter) / 1700.0,
                is_in_flight: true,
                failure,
                paid_off,
            };
            self.turns.insert(partner.org().clone(), turn);
            begin(&*self.fetch, &partner, &self.done);
        }
    }

    /// Returns about how many bytes that added to the log.
    fn take(&self, bundle: &Bundle) -> Result<u32, Error> {
        const RENEWAL_BYTES: u32 = 500;
        let (checker, now) = (&self.home.checker, self.home.checker.now());
        let partner = checker
            .keys_in_force()
            .partners
            .get(bundle.org().as_str())
            .map_err(LedgerError::from)?;
        // A server renews at every request, and eight records in a bundle's life are enough.
        let is_young = |held: &Bundle| {
            let (issued, expires) = (held.issued_at(), held.expires_at());
            issued <= now
                && now < issued.after(issued.distance(expires) / 8)
                && expires <= bundle.expires_at()
        };
        match partner.judge(bundle, Some(now)).map_err(LedgerError::from)? {
            None => Ok(0),
            Some(PartnerChange::Renewal { .. }) if partner.bundle().is_some_and(is_young) => Ok(0),
            Some(change) => {
                checker.partners().import(bundle)?;
                Ok(RENEWAL_BYTES + serde_json::to_vec(&change).map_or(0, |json| json.len() as u32))
            }
        }
    }
}

impl Turn {
    fn end(&mut self, logged_bytes: u32, failure: Option<String>) {
        let cost = ALLOWANCE.0 / ALLOWANCE.1 * logged_bytes;
        self.paid_off = self.paid_off.max(Instant::now()) + cost;
        (self.is_in_flight, self.failure) = (false, failure);
    }

    fn is_due(&self, partner: &Partner, interval: Duration) -> bool {
        let life =
            partner.bundle().map_or(interval, |held| held.issued_at().distance(held.expires_at()));
        let (waited, wait) = (self.began.elapsed(), interval.min(life / 3).max(TICK));
        !self.is_in_flight
            && self.paid_off < Instant::now() + ALLOWANCE.0
            && (waited >= wait.mul_f64(self.share) || waited >= SOONEST && partner.take_miss())
    }
}

fn begin(fetch: &dyn Fetch, partner: &Partner, done: &mpsc::Sender<Fetched>) {
    let (org, done) = (partner.org().clone(), done.clone());
    let finish = move |body| drop(done.send((org, body)));
    match partner
        .url()
        .ok_or("it has no URL: give one to `handseal partners add`, or use `partners import`")
        .and_then(str::parse::<BundleUrl>)
    {
        _ if partner.is_removed() => {
            finish(Err(io::Error::other(PartnerFault::Unknown(partner.org().to_string()))))
        }
        Ok(url) => fetch.fetch(&url, Bundle::MAX_BYTES, Box::new(finish)),
        Err(cause) => finish(Err(io::Error::other(cause))),
    }
}

fn parse(body: io::Result<Vec<u8>>) -> Result<Bundle, Error> {
    let body = body.map_err(Error::NotFetched)?;
    let text = handseal_fs::read_limited(&*body)
        .map_err(|_| LedgerError::from(BundleFault::NotABundle))?;
    Ok(Bundle::from_json(&text).map_err(LedgerError::from)?)
}

fn read(org: &OrgName, body: io::Result<Vec<u8>>) -> Result<Bundle, Error> {
    match parse(body)? {
        bundle if bundle.org() == org => Ok(bundle),
        other => {
            Err(LedgerError::from(BundleFault::OtherOrg(other.org().clone(), org.clone())).into())
        }
    }
}

#[cfg(test)]
mod tests {
    use handseal_core::Timestamp;
    use handseal_identity::{SigningKey, Statement};

    use super::*;

    #[test]
    fn a_partner_that_has_used_up_its_share_of_the_log_is_not_polled() {
        let (key, name) = (SigningKey::generate().unwrap(), "globex".parse().unwrap());
        let added = Statement::partner_added(name, key.public(), None, Timestamp(0), &key);
        let (partner, now) = (Partner::new(added.unwrap()).unwrap(), Instant::now());
        let mut turn =
            Turn { began: now, share: 0.0, is_in_flight: true, failure: None, paid_off: now };
        for (mebibytes, is_due) in [(15, true), (2, false)] {
            turn.end(mebibytes << 20, None);
            assert_eq!(turn.is_due(&partner, TICK), is_due);
        }
    }
}
