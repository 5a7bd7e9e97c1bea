//! The calling side: signs calls, and checks replies.

use std::sync::Arc;

use handseal::{
    AgentId, Home, PartnerState,
    handoff::{Opening, Record, State},
    local_time::parse_deadline,
};

use crate::{
    backlog::{Backlog, Place},
    body::{Body, CANCEL, CHUNK, MESSAGE, SEND, Wire},
    error::{Error, Result, unless_refused},
    host::Host,
    json::Json,
    party::{Mode, Party, org_of},
    seal::{
        EXTENSION, Exchange, Seal, check_protocol, make_room_for_seal, put_seal, task_of,
        try_signing,
    },
    stopped::{check_not_stopped, is_stopped},
    text::{Boundaries, Cleaner},
};

/// How a [`Client`] works.
#[derive(Clone, Debug)]
pub struct ClientOptions {
    /// Whether replies' text arrives inside the boundary. Turn it off only if no model reads it.
    pub boundary: bool,
    /// Each handoff's, as the command reads it: a span such as `10m`, or a time.
    pub deadline: Option<String>,
    /// What a failed check does.
    pub mode: Mode,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self { boundary: true, deadline: None, mode: Mode::Enforce }
    }
}

/// One agent that calls another.
#[derive(Clone)]
pub struct Client {
    party: Arc<Party>,
    to: String,
    options: ClientOptions,
    backlog: Arc<Backlog>,
}

impl Client {
    /// `to` is an agent's id, its display name, or a partner's `NAME@ORG`. Fails if `agent` cannot
    /// sign, or the rules forbid the pair.
    pub fn new(host: Arc<dyn Host>, agent: &str, to: &str, options: ClientOptions) -> Result<Self> {
        let party = Arc::new(Party::new(host, agent, Some(to), options.mode));
        let mut to = to.to_owned();
        party.step(|| {
            let home = party.home()?;
            if org_of(&to).is_some() {
                to = meet(&party, &to)?;
            }
            if org_of(&to).is_none() {
                to = home.agent(AgentId::from_display_name(&to)?.as_str())?.id().to_string();
            }
            party.agent()?.may_request(&to)?;
            if org_of(&to).is_none() {
                home.agent(&to)?.may_request(&party.name)?;
            }
            options.deadline.as_deref().map(parse_deadline).transpose()?;
            try_signing(&party, &to)
        })?;
        Ok(Self { backlog: party.host.backlog(), party, to, options })
    }

    /// Begins a call. This does not block.
    pub fn call(&self) -> ClientCall {
        ClientCall {
            client: self.clone(),
            exchange: Exchange::new(&self.party, String::new()),
            place: Place::new(&self.backlog),
            boundaries: Boundaries::new(&self.to, self.options.boundary),
            seen: Body::empty_task(),
            progress: Progress::New,
            milliseconds: false,
            sends: false,
            opens: false,
        }
    }

    /// Checks and encloses an event that a webhook got. Each stands alone, so each chunk has a
    /// boundary of its own.
    pub fn notification(&self, event: Wire) -> Result<Wire> {
        let party = &self.party;
        let Some(mut body) = party.step(|| Body::read(&event))? else { return Ok(event) };
        let (seal, mut call) = (Seal::take(&mut body), self.call());
        call.exchange.handoff = body.task_id().into();
        party.step(|| {
            call.check(&body, &seal)?;
            call.boundaries.enclose_reply(party, &mut body, false)
        })?;
        Ok(body.wire())
    }
}

/// The name that an agent has here. If its organisation is refused for want of a bundle, one is
/// fetched first, since a short program may end before the background poll.
fn meet(party: &Party, agent: &str) -> Result<String> {
    let home = party.home()?;
    let agent = home.session(agent)?.agent().clone();
    let partner = agent.org().map(|org| home.partner(&org.parse()?)).transpose()?;
    if let Some(stale) = partner.filter(|it| it.url.is_some() && it.state != PartnerState::Active)
        && let Some(fetcher) = party.host.fetcher()?
    {
        for (name, outcome) in home.refresh_partners(&*fetcher, &[stale.name])? {
            if let Err(error) = outcome {
                tracing::warn!("partner \"{name}\" was not refreshed: {error}");
            }
        }
    }
    Ok(agent.to_string())
}

/// A call as it is to be sent. It must also ask for the [`EXTENSION`].
#[derive(Debug)]
pub struct Sent {
    /// What to send in place of the body that was given.
    pub body: Wire,
    /// The value of the [`HEADER`](crate::HEADER), for a call that has no message.
    pub header: Option<String>,
}

/// One call, and the replies to it.
pub struct ClientCall {
    client: Client,
    exchange: Exchange,
    place: Place,
    boundaries: Boundaries,
    seen: Body,
    progress: Progress,
    milliseconds: bool,
    sends: bool,
    opens: bool,
}

#[derive(PartialEq)]
enum Progress {
    New,
    Guarded,
    /// A step of the call has failed. Only warn mode goes on.
    Unguarded,
}

impl ClientCall {
    /// Has the server send no finer times than milliseconds, for an SDK that would cut them.
    #[must_use]
    pub fn in_milliseconds(self) -> Self {
        Self { milliseconds: true, ..self }
    }

    /// Signs the call, unless all the `versions` of A2A that it could use are too old. `None` if,
    /// in warn mode, it is to go as it is.
    pub fn sign(&mut self, request: &Wire, versions: &[String]) -> Result<Option<Sent>> {
        let Client { party, to, options, .. } = self.client.clone();
        self.progress = Progress::Unguarded;
        party.step(|| {
            let mut body = Body::read(request)?;
            self.exchange.handoff = task_of(&body, &party.as_known_to(&to)?, &to);
            check_protocol(versions)?;
            // JavaScript's HTTP+JSON server cannot tell this from none.
            if !body.json.is_set("includeArtifacts") {
                body.json.remove("includeArtifacts");
            }
            let tokens = Vec::from_iter(match body.kind.as_str() {
                SEND => self.prepare(&mut body)?,
                CANCEL => self.cancel()?,
                _ => None,
            });
            let mut notes =
                Json::object((!options.boundary).then_some(("boundary", Json::Bool(false))));
            if self.milliseconds {
                *notes.entry("milliseconds") = Json::Bool(true);
            }
            let mut header =
                Some(self.exchange.seal(&party.agent()?, &body, &to, &tokens, &notes)?);
            if let Some(seal) = header.take_if(|_| self.sends) {
                put_seal(&mut body, seal);
            }
            self.progress = Progress::Guarded;
            Ok(Sent { body: body.wire(), header })
        })
    }

    /// Checks a reply, or with `streams` one of a stream's events. Returns it as the caller is to
    /// see it: without its seal, and with its text enclosed.
    ///
    /// A stream's first and last events are logged before this returns. Of those between, the
    /// [`Backlog`] logs the newest.
    pub fn receive(&mut self, reply: Wire, streams: bool) -> Result<Wire> {
        let party = self.client.party.clone();
        let was = std::mem::replace(&mut self.progress, Progress::Unguarded);
        let Some(mut body) = party.step(|| Body::read(&reply))? else { return Ok(reply) };
        let seal = Seal::take(&mut body);
        let checked = match was {
            Progress::Unguarded if party.warns => None,
            Progress::Guarded => party.step(|| {
                let is_deferred = streams
                    && may_wait(&body, &seal)
                    && self.place.catch_up(&party.host.checker()?)
                    && self.defer(&party.home()?, &body, &seal)?;
                if is_deferred { Ok(()) } else { self.check(&body, &seal) }
            })?,
            _ => party.step(|| {
                let problem = "the reply is to no signed call, or another interceptor dropped the call's context";
                Err(Error::refused("unsigned", problem))
            })?,
        };
        if checked.is_some() {
            self.progress = Progress::Guarded;
            self.deliver(&mut body, &seal, streams)?;
        } else if body.is(CHUNK) {
            self.boundaries.release(body.json.entry("artifact"));
        }
        Ok(body.wire())
    }

    /// [`receive`](Self::receive) for an event of a stream, if that needs no waiting. With `None`
    /// nothing has changed.
    pub fn receive_at_once(&mut self, event: &Wire) -> Result<Option<Wire>> {
        let home = self.client.party.home_at_once(event);
        let is_ready =
            |home: &Home| self.progress == Progress::Guarded && self.place.is_caught_up(home);
        let Some(home) = home.filter(is_ready) else { return Ok(None) };
        let Ok(mut body) = Body::read(event) else { return Ok(None) };
        let seal = Seal::take(&mut body);
        let deferred =
            if may_wait(&body, &seal) { self.defer(&home, &body, &seal) } else { Ok(false) };
        if !deferred.inspect_err(|_| self.progress = Progress::Unguarded)? {
            return Ok(None);
        }
        self.deliver(&mut body, &seal, true)?;
        Ok(Some(body.wire()))
    }

    /// Whether the event has passed, and waits for its record.
    fn defer(&mut self, home: &Home, body: &Body, seal: &Seal) -> Result<bool> {
        let Client { party, to, .. } = &self.client;
        let passed = self.exchange.preview(home, (body, seal), to, self.place.delay())?;
        let Some(carrier) = passed else { return Ok(false) };
        self.place.defer(party.host.checker()?, carrier)?;
        Ok(true)
    }

    /// Makes a message ready to be signed. Returns the request, if it opens a handoff.
    fn prepare(&mut self, request: &mut Body) -> Result<Option<String>> {
        let (Client { party, to, options, .. }, id) = (&self.client, &self.exchange.handoff);
        if request.carrier().text("messageId").is_empty() {
            return Err(Error::refused("malformed", "the message has no message id"));
        }
        make_room_for_seal(request)?;
        Cleaner::default().clean(request);
        // What the receiver's text rules would refuse is not signed.
        Boundaries::new(&party.name, false).enclose_call(party, request)?;
        if !request.carrier().items("extensions").contains(&EXTENSION.into()) {
            request.carrier().push("extensions", EXTENSION.into());
        }
        (self.sends, self.opens) = (true, request.opens());
        if !self.opens {
            // The server's log may not have the cancel or the revocation.
            party.step(|| party.look_up(id)?.as_ref().map_or(Ok(()), check_not_stopped))?;
            return Ok(None);
        }
        let task = request.content();
        let agent = party.quoting(to, &task)?;
        let mut opening = Opening::new(agent.recipient(to)?.agent().clone(), &task);
        opening.id = Some(id.parse()?);
        opening.deadline = options.deadline.as_deref().map(parse_deadline).transpose()?;
        let opened = agent.request_with(&opening)?;
        party.keep(id, "task", &task)?;
        Ok(Some(opened.token()))
    }

    /// The cancel of a stopped handoff. Any other ends with the server's failed result.
    fn cancel(&self) -> Result<Option<String>> {
        let Client { party, to, .. } = &self.client;
        let Some(handoff) = party.look_up(&self.exchange.handoff)? else { return Ok(None) };
        let request = handoff.request().body();
        if request.author != *party.name || request.counterparty != **to {
            return Ok(None);
        }
        if handoff.key_revoked().is_some() && handoff.state().is_open() {
            let cancel = party.agent()?.cancel(handoff.id(), Some("it rests on a revoked key"))?;
            return Ok(Some(cancel.token()));
        }
        let cancel = handoff.records().last().filter(|_| handoff.state() == State::Cancelled);
        Ok(cancel.map(Record::token))
    }

    fn check(&mut self, body: &Body, seal: &Seal) -> Result<()> {
        let Client { party, to, .. } = &self.client;
        if seal.envelope.is_none() {
            if !party.warns {
                // This logs the denial.
                unless_refused(self.exchange.check(body, seal))?;
            }
            return Err(Error::refused(
                "unsigned",
                format!("the reply from \"{to}\" is not signed"),
            ));
        }
        let (signer, _) = self.exchange.check(body, seal)?;
        if signer != *to {
            let problem = format!("the reply is from \"{signer}\", and not from \"{to}\"");
            return Err(Error::refused("wrong-sender", problem));
        }
        self.place.logged();
        self.unless_stopped(seal.tokens.iter().try_for_each(|token| party.record(token)))
    }

    /// A task can still be read and cancelled when its handoff admits no more steps.
    fn unless_stopped(&self, steps: Result<()>) -> Result<()> {
        let id = &self.exchange.handoff;
        if steps.as_ref().err().and_then(Error::rule).is_none() {
            return steps;
        }
        let Some(stopped) = self.client.party.look_up(id)?.filter(is_stopped) else { return steps };
        if self.sends {
            check_not_stopped(&stopped)?;
        }
        tracing::warn!("the handoff of task {id} was stopped, so only the reply is signed");
        Ok(())
    }

    fn deliver(&mut self, body: &mut Body, seal: &Seal, streams: bool) -> Result<()> {
        let result = self.result(body, seal);
        let (Client { party, to, options, .. }, id) = (&self.client, &self.exchange.handoff);
        // With no boundary to close, the rules can look across every join.
        let continues = streams && (seal.notes.has("open") || !options.boundary);
        self.boundaries.enclose_reply(party, body, continues)?;
        party.step(|| {
            if options.boundary && body.ends_turn() && self.boundaries.any_open() {
                return Err(Error::refused("malformed", "the turn ends with a boundary left open"));
            }
            let Some(result) = result else { return Ok(()) };
            party.keep(id, "result", &result)?;
            let accepted = party.quoting(to, &result).and_then(|it| Ok(it.accept(id, &result)?));
            self.unless_stopped(accepted.map(drop))
        })?;
        Ok(())
    }

    /// Follows the task, and gives the handoff's result if this reply brings it.
    fn result(&mut self, body: &Body, seal: &Seal) -> Option<String> {
        if !body.is_event() || seal.notes.has("added") {
            return None;
        }
        self.seen.follow(body);
        match seal.notes.text("result") {
            _ if body.is(MESSAGE) && self.opens => Some(body.content()),
            _ if !body.is_final() => None,
            "" => Some(self.seen.outcome().into_content()),
            whole => Some(whole.into()),
        }
    }
}

/// Whether an event's record may wait. One that ends the turn or brings a handoff's steps may not.
fn may_wait(body: &Body, seal: &Seal) -> bool {
    body.is_interim() && seal.tokens.is_empty()
}
