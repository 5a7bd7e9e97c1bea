//! Gateways, agents and a database, each of which can be stopped and started in the same place.

use std::net::TcpListener;

use handseal::{Home, flow::Client};
use handseal_server::WebSocket;
use rustix::process::Signal;

use crate::{
    command::{Printed, Running, Site},
    fleet::Database,
    server::Server,
};

pub(crate) const SENDERS: [&str; 2] = ["researcher", "planner"];
pub(crate) const RECIPIENTS: [&str; 2] = ["writer", "editor"];

#[derive(Clone, Copy, Debug)]
pub(crate) enum Part {
    Database,
    Gateway(usize),
    /// An index into [`RECIPIENTS`].
    Agent(usize),
}

pub(crate) struct Deployment {
    /// Where the agents and the senders are, and where keys are rotated.
    pub(crate) site: Site,
    /// The gateways' own machines. On files there are none.
    machines: Vec<Site>,
    addresses: Vec<String>,
    database: Option<(Database, Server)>,
    script: &'static str,
}

impl Deployment {
    /// With one gateway. Each agent runs `script`.
    pub(crate) fn on_files(script: &'static str) -> Self {
        let site = Site::empty();
        site.run(&format!("init --agents {}", [SENDERS, RECIPIENTS].concat().join(","))).exits(0);
        Self { site, machines: Vec::new(), addresses: vec![free_address()], database: None, script }
    }

    /// With two gateways.
    pub(crate) fn on_postgres(script: &'static str) -> Self {
        let (mut all, (database, server)) = (Self::on_files(script), Database::with_server());
        all.machines = [(); 2].map(|()| database.machine_like(&all.site).site).into();
        all.addresses.push(free_address());
        Self { database: Some((database, server)), ..all }
    }

    /// In the order in which they can start.
    pub(crate) fn parts(&self) -> Vec<Part> {
        let database = self.database.iter().map(|_| Part::Database);
        let gateways = (0..self.addresses.len()).map(Part::Gateway);
        database.chain(gateways).chain((0..RECIPIENTS.len()).map(Part::Agent)).collect()
    }

    /// The database has no process of ours, and is running at first.
    pub(crate) fn start(&self, part: Part) -> Option<Running> {
        match part {
            Part::Database => {
                self.control("start");
                None
            }
            Part::Gateway(at) => {
                let args = self.with_store(&format!("--listen {}", self.addresses[at]));
                Some(self.machines.get(at).unwrap_or(&self.site).serve(&args).0)
            }
            Part::Agent(at) => {
                Some(self.site.agent(&self.with_store(RECIPIENTS[at]), &self.url(at), self.script))
            }
        }
    }

    /// Stops what [`start`](Self::start) returned.
    pub(crate) fn stop(&self, process: Option<Running>, signal: Signal) {
        let Some(process) = process else { return self.control("stop --mode immediate") };
        let expected = (signal == Signal::TERM).then_some(0);
        assert_eq!(process.signal(signal), expected, "it had ended by itself, or ended badly");
    }

    #[track_caller]
    pub(crate) fn run(&self, args: &str) -> Printed {
        self.site.run(&self.with_store(args)).exits(0)
    }

    /// Clients with different numbers take the gateways in turn.
    pub(crate) fn client(&self, agent: &str, number: usize) -> Client {
        let agent = Home::open(self.site.path("home")).unwrap().agent(agent).unwrap();
        Client::new(agent, WebSocket::new(self.url(number)).unwrap())
    }

    fn url(&self, number: usize) -> String {
        format!("ws://{}", self.addresses[number % self.addresses.len()])
    }

    fn with_store(&self, args: &str) -> String {
        let url = self.database.as_ref().map(|(database, _)| &database.url);
        url.map_or(args.into(), |url| format!("{args} --store {url}"))
    }

    fn control(&self, args: &str) {
        self.database.as_ref().unwrap().1.control(args).unwrap();
    }
}

/// Below the ports that the system hands out, so that no other test is given it during a restart.
fn free_address() -> String {
    let addresses =
        std::iter::repeat_with(|| format!("127.0.0.1:{}", fastrand::u16(20_000..32_000)));
    addresses.take(100).find(|address| TcpListener::bind(address).is_ok()).unwrap()
}
