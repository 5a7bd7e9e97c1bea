//! Who gets a socket when there are too few: whoever holds the most gives one up.
//!
//! Sockets that have proved no key count against their address, and the others against their agent.
//! Some places are kept for the first kind, so a newcomer can always say who it is. Behind a proxy
//! all have one address. There the oldest goes, and an honest client is done long before that.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    hash::Hash,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::{Arc, Mutex},
};

use handseal_core::{AgentId, lock};
use serde::Deserialize;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};

use crate::Limits;

pub(crate) struct Places {
    free: Arc<Semaphore>,
    sockets: u32,
    connections: usize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    last_id: u64,
    /// Those that have yet to prove a key, or are closing. The oldest is first.
    strangers: BTreeMap<u64, Arc<Occupant>>,
    clients: BTreeMap<u64, (Claim, Arc<Occupant>)>,
}

struct Occupant {
    peer: SocketAddr,
    evicted: watch::Sender<bool>,
    displaced: Notify,
    rival: Notify,
}

/// One socket's place, which is free again when this is dropped.
pub(crate) struct Place {
    places: Arc<Places>,
    id: u64,
    occupant: Arc<Occupant>,
    _permit: OwnedSemaphorePermit,
}

/// Who a `connect` frame says that its client is. The gateway checks that.
#[derive(Default, Deserialize)]
pub(crate) struct Claim {
    /// `None` is the operator.
    #[serde(rename = "agentId")]
    agent: Option<AgentId>,
    #[serde(default, rename = "receive")]
    receives: bool,
}

impl Claim {
    fn account(&self) -> Option<AgentId> {
        self.agent.as_ref().map(AgentId::account)
    }

    pub(crate) fn of(connect: &str) -> Self {
        #[derive(Deserialize)]
        struct Frame {
            params: Params,
        }
        #[derive(Deserialize)]
        struct Params {
            auth: Claim,
        }
        serde_json::from_str(connect).map(|frame: Frame| frame.params.auth).unwrap_or_default()
    }
}

impl Places {
    pub(crate) fn new(limits: &Limits) -> Self {
        let (sockets, connections) = (limits.sockets(), limits.connections as usize);
        let free = Semaphore::new(sockets as usize).into();
        Self { free, sockets, connections, table: Mutex::default() }
    }

    /// A place for a new socket. If one has to go for that, `on_eviction` is given its address.
    pub(crate) async fn enter(
        self: &Arc<Self>,
        peer: SocketAddr,
        on_eviction: impl FnOnce(SocketAddr),
    ) -> Place {
        let permit = match self.free.clone().try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => {
                let evicted = lock(&self.table).evict();
                if let Some(evicted) = evicted {
                    on_eviction(evicted);
                }
                self.free.clone().acquire_owned().await.expect("the semaphore is never closed")
            }
        };
        let (evicted, displaced, rival) = Default::default();
        let (occupant, mut table) =
            (Arc::new(Occupant { peer, evicted, displaced, rival }), lock(&self.table));
        table.last_id += 1;
        let id = table.last_id;
        table.strangers.insert(id, occupant.clone());
        Place { places: self.clone(), id, occupant, _permit: permit }
    }

    pub(crate) fn taken(&self) -> usize {
        self.sockets as usize - self.free.available_permits()
    }

    pub(crate) async fn all_free(&self) {
        let _ = self.free.acquire_many(self.sockets).await;
    }
}

impl Table {
    /// Ends the oldest socket of the address that has the most strangers.
    fn evict(&mut self) -> Option<SocketAddr> {
        let counts = count(self.strangers.values().map(|stranger| network(stranger.peer)));
        let (&id, _) =
            self.strangers.iter().min_by_key(|(_, it)| Reverse(counts[&network(it.peer)]))?;
        let stranger = self.strangers.remove(&id)?;
        stranger.evicted.send_replace(true);
        Some(stranger.peer)
    }

    /// The client whose place `newcomer` would take: one of the agent that has the most, if that
    /// leaves it no worse off than the newcomer's. One that takes no runs has none to lose.
    fn to_displace(&self, newcomer: &Claim) -> Option<u64> {
        let counts = count(self.clients.values().map(|(claim, _)| claim.account()));
        let own = counts.get(&newcomer.account()).copied().unwrap_or(0);
        let (id, (claim, _)) =
            self.clients.iter().max_by_key(|(_, (it, _))| (counts[&it.account()], !it.receives))?;
        (counts[&claim.account()] > own + 1).then_some(*id)
    }

    fn demote(&mut self, id: u64) -> Option<Arc<Occupant>> {
        let (_, occupant) = self.clients.remove(&id)?;
        self.strangers.insert(id, occupant.clone());
        Some(occupant)
    }
}

impl Place {
    /// Whether [`admit`](Self::admit) would succeed now.
    pub(crate) fn has_room_for(&self, claim: &Claim) -> bool {
        let table = lock(&self.places.table);
        table.clients.len() < self.places.connections || table.to_displace(claim).is_some()
    }

    /// Counts this as a client, whose `claim` has been proved. False if there is no room for it.
    pub(crate) fn admit(&self, claim: Claim) -> bool {
        let mut table = lock(&self.places.table);
        if !table.strangers.contains_key(&self.id) {
            return false;
        }
        if table.clients.len() >= self.places.connections {
            let Some(other) = table.to_displace(&claim).and_then(|id| table.demote(id)) else {
                return false;
            };
            other.displaced.notify_one();
        }
        if claim.receives && claim.agent.is_some() {
            let rivals =
                table.clients.values().filter(|(it, _)| it.receives && it.agent == claim.agent);
            rivals.for_each(|(_, other)| other.rival.notify_one());
        }
        table.strangers.remove(&self.id);
        table.clients.insert(self.id, (claim, self.occupant.clone()));
        true
    }

    /// Stops counting this as a client, while its socket closes.
    pub(crate) fn leave(&self) {
        lock(&self.places.table).demote(self.id);
    }

    /// Runs `work`, which holds the socket, but drops it at once if a newcomer needs the place.
    pub(crate) async fn unless_evicted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut evicted = self.occupant.evicted.subscribe();
        tokio::select! {
            done = work => Some(done),
            _ = evicted.wait_for(|evicted| *evicted) => None,
        }
    }

    /// Completes when another agent's client has been given this one's place.
    pub(crate) async fn displaced(&self) {
        self.occupant.displaced.notified().await;
    }

    /// Completes when another client has come to take the same agent's runs.
    pub(crate) async fn rival_arrived(&self) {
        self.occupant.rival.notified().await;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut table = lock(&self.places.table);
        table.strangers.remove(&self.id);
        table.clients.remove(&self.id);
    }
}

/// An IPv6 host has a whole /64 to choose from.
fn network(peer: SocketAddr) -> IpAddr {
    match peer.ip().to_canonical() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}

fn count<T: Eq + Hash>(all: impl Iterator<Item = T>) -> HashMap<T, usize> {
    let mut counts = HashMap::new();
    all.for_each(|one| *counts.entry(one).or_default() += 1);
    counts
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_network_with_the_most_strangers_loses_its_oldest() {
        let places = Arc::new(Places::new(&Limits::default()));
        let peers =
            ["192.0.2.1:1", "[2001:db8::1]:1", "[2001:db8::2]:1"].map(|it| it.parse().unwrap());
        let _held = peers.map(|peer| places.enter(peer, drop).now_or_never().unwrap());
        let evicted = [(); 3].map(|()| lock(&places.table).evict().unwrap());
        assert_eq!(evicted, [peers[1], peers[0], peers[2]]);
    }
}
