//! The ways by which a test's clients reach its gateway.

use std::{
    io,
    sync::{Arc, Mutex},
};

use handseal::{
    Home,
    flow::{Gateway, Sink, Transport},
};
use handseal_server::{Background, Options, Server, WebSocket};

#[derive(Clone, Copy)]
pub(crate) enum Wire {
    InProcess,
    Sockets,
}

pub(super) struct Running {
    pub(super) wire: Wire,
    pub(super) gateway: Gateway,
    transport: Arc<dyn Transport>,
    _server: Option<Background>,
}

impl Running {
    pub(super) fn start(wire: Wire, home: &Home) -> Self {
        let gateway = Gateway::start(home).unwrap();
        let serve = || Server::bind(gateway.clone(), Options::default()).unwrap().spawn().unwrap();
        let server = matches!(wire, Wire::Sockets).then(serve);
        let transport: Arc<dyn Transport> = match &server {
            Some(server) => Arc::new(WebSocket::new(server.url()).unwrap()),
            None => Arc::new(gateway.clone()),
        };
        Self { wire, gateway, transport, _server: server }
    }
}

/// Leads to the newest gateway, so that a restart needs no fixed port.
#[derive(Clone)]
pub(super) struct Route {
    host: String,
    current: Arc<Mutex<Arc<dyn Transport>>>,
}

impl Route {
    pub(super) fn to(Running { transport, .. }: &Running) -> Self {
        Self { host: transport.host().into(), current: Arc::new(Mutex::new(transport.clone())) }
    }

    pub(super) fn switch(&self, running: &Running) {
        *self.current.lock().unwrap() = running.transport.clone();
    }
}

impl Transport for Route {
    fn host(&self) -> &str {
        &self.host
    }

    fn open(&self, inbox: Box<dyn Sink>) -> io::Result<Box<dyn Sink>> {
        let current = self.current.lock().unwrap().clone();
        current.open(inbox)
    }
}
