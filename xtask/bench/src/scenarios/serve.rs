//! `handseal serve` with 64 agents in a ring. Each sends 1 KB messages to the next, and one counts
//! once that agent's run has ended. The load comes from one thread of this process.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{FutureExt, SinkExt, StreamExt, future::try_join_all};
use handseal::SigningKey;
use handseal_gateway::flow::protocol::{
    encode,
    frame::{Completion, FromGateway, Routing},
    handshake::{Challenge, Role},
};
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config, tungstenite::protocol::WebSocketConfig,
};

use crate::{
    baseline,
    gateway::Gateway,
    measure::{Figure, Rate, Spread, compare},
    site::{PROSE, Site},
    table::Row,
};

const AGENTS: usize = 64;
const MESSAGES_EACH: usize = 500;

pub(super) fn run() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for in_flight in [1, 8] {
        let mut spreads = Vec::new();
        let best = compare(
            || baseline::limit(AGENTS * MESSAGES_EACH),
            || {
                let (rate, spread) = round(in_flight)?;
                spreads.push(spread);
                Ok(rate)
            },
        )?;
        let spread = spreads.into_iter().reduce(Figure::best).context("there was no round")?;
        let work = format!("`serve`, 64 connections with {in_flight} in flight on each");
        rows.push(Row::new(&work, "the limit", &best));
        rows.push(Row::alone("The same, from send to the end of the run", spread));
    }
    Ok(rows)
}

fn round(in_flight: usize) -> Result<(Rate, Spread)> {
    let names: Vec<_> = (0..AGENTS).map(|number| format!("agent-{number}")).collect();
    let site = Site::made_by(|_, home| Ok(home.init(&names, None)?))?;
    let gateway = Gateway::start(&site)?;
    let address = &gateway.address;

    let measured =
        tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
            let mut agents = Vec::new();
            for (name, next) in names.iter().zip(names.iter().cycle().skip(1)) {
                agents.push(Agent::connect(&site, address, name, next, in_flight).await?);
            }
            let start = Instant::now();
            let latencies = try_join_all(agents.iter_mut().map(Agent::converse)).await?;
            anyhow::Ok((
                Rate::since(start, AGENTS * MESSAGES_EACH),
                Spread::of(latencies.into_iter().flatten().map(Ok))?,
            ))
        })?;
    drop(gateway);
    let report = site.home.verify()?;
    ensure!(
        report.is_clean() && report.messages.messages_valid == (AGENTS * MESSAGES_EACH) as u64,
        "the log does not verify: {report:?}"
    );
    Ok(measured)
}

struct Agent {
    socket: WebSocketStream<TcpStream>,
    /// Signed beforehand, since signing is the senders' work and not the gateway's.
    frames: VecDeque<String>,
    in_flight: usize,
}

#[derive(Deserialize)]
struct Payload<'a> {
    id: Option<u64>,
    status: Option<&'a str>,
}

impl Agent {
    async fn connect(
        site: &Site,
        address: &str,
        name: &str,
        next: &str,
        in_flight: usize,
    ) -> Result<Self> {
        let (sender, text) = (site.home.agent(name)?, PROSE.repeat(1024 / PROSE.len() + 1));
        let signed = |number: usize| {
            let routing = Routing { idempotency_key: number.to_string(), ..Routing::default() };
            // A session has one run at a time.
            let session = format!("agent:{next}:s{}", number % in_flight);
            Ok(encode::send(&number.to_string(), &sender.sign(&session, &text[..1024])?, &routing))
        };
        let frames = (0..MESSAGES_EACH).map(signed).collect::<Result<_>>()?;
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let config = WebSocketConfig::default().read_buffer_size(8 << 10);
        let mut agent = Self {
            socket: client_async_with_config(format!("ws://{address}"), stream, Some(config))
                .await?
                .0,
            frames,
            in_flight,
        };

        let opening = agent.next().await?;
        let challenge: Challenge = serde_json::from_str(
            serde_json::from_str::<FromGateway<'_>>(&opening)?
                .payload
                .context("no challenge")?
                .get(),
        )?;
        let key = SigningKey::from_file(&site.secret(&format!("agent-keys/{name}.json"))?)?;
        let role = Role { agent_id: Some(sender.id().clone()), receive: true, steer: false };
        agent
            .socket
            .send(challenge.answer(&role, &Default::default(), "127.0.0.1", &key)?.0.into())
            .await?;
        ensure!(agent.next().await?.contains("hello-ok"), "{name} was not let in");
        Ok(agent)
    }

    /// Sends all its messages and ends each run that it is given. Returns how long each send took.
    async fn converse(&mut self) -> Result<Vec<Duration>> {
        let (mut latencies, mut runs, mut sent) = (Vec::new(), 0, Vec::new());
        while latencies.len() < MESSAGES_EACH || runs < MESSAGES_EACH {
            while sent.len() - latencies.len() < self.in_flight
                && let Some(frame) = self.frames.pop_front()
            {
                sent.push(Instant::now());
                self.socket.feed(frame.into()).await?;
            }
            // What has arrived together is answered in one write.
            let text = match self.next().now_or_never() {
                Some(text) => text?,
                None => {
                    self.socket.flush().await?;
                    self.next().await?
                }
            };
            let FromGateway { id: number, payload: Some(payload), .. } =
                serde_json::from_str(&text)?
            else {
                bail!("the gateway said {text}")
            };
            match serde_json::from_str(payload.get())? {
                Payload { id: Some(id), .. } => {
                    runs += 1;
                    let finish = Completion::<()> {
                        refused: Vec::new(),
                        id,
                        request: None,
                        error: None,
                        steered: Vec::new(),
                    };
                    self.socket
                        .feed(encode::request("finish", "run.finish", &finish).into())
                        .await?;
                }
                Payload { status: Some("ok"), .. } => {
                    let number: usize = number.context("a response has no id")?.parse()?;
                    latencies.push(sent.get(number).context("no such send")?.elapsed());
                }
                Payload { status: None | Some("accepted"), .. } => {}
                Payload { .. } => bail!("the gateway said {text}"),
            }
        }
        self.socket.flush().await?;
        Ok(latencies)
    }

    async fn next(&mut self) -> Result<tokio_tungstenite::tungstenite::Utf8Bytes> {
        loop {
            let message =
                self.socket.next().await.context("the gateway closed the connection")??;
            if message.is_text() {
                return Ok(message.into_text()?);
            }
        }
    }
}
