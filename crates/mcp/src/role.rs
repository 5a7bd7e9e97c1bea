//! Whose keys a proxy has, and the steps that it therefore takes in a call's handoff.

use handseal::{
    Agent, AgentId, Code, Home,
    flow::Credentials,
    handoff::{HandoffId, Kind, Opening, Payload, Record, Status, ToolName, Work},
};

use crate::{call::Call, json::Members, meta, refusal::Refusal};

/// For whom a [`Proxy`](crate::Proxy) signs. Each [`Agent`] is one of its home's.
#[derive(Clone)]
#[expect(missing_docs, reason = "the fields are described with their variants")]
pub enum Role {
    /// For the `agent` that calls and for the `server`.
    Both { agent: Agent, server: Agent },
    /// For the `agent`. What it takes for the server is another proxy, which signs as `server`.
    Agent { agent: Agent, server: AgentId },
    /// For the server. Its client is another proxy, and an unsigned call is refused.
    Server(Agent),
}

/// The handoff of a call that has no result yet, in each role.
pub(crate) enum Open {
    Both(Agent, Work),
    Agent(Agent, HandoffId),
    Server(Work),
}

impl Role {
    /// Whether a rule admits a call of `tool`. A listing is not signed, so the server's end can
    /// only ask that of any caller.
    pub(crate) fn admits(&self, home: &Home, tool: &ToolName) -> bool {
        let (policy, tool) = (&home.config().settings.policy, tool.as_str());
        match self.names() {
            (Some(agent), server) => policy.tool_admission(agent, server, tool).is_some(),
            (None, server) => policy.offers(server, tool),
        }
    }

    /// Advice that admits the tools that match `tools`.
    pub(crate) fn rule(&self, tools: &str) -> String {
        let (agent, server) = self.names();
        let agent = agent.map_or("AGENT", AgentId::as_str);
        format!(
            "add {{ from: \"{agent}\", to: \"{server}\", tools: {tools:?} }} to agents.messaging.rules"
        )
    }

    /// `init --agents` lists each name as a peer, and rules for tools then hold nothing back.
    pub(crate) fn warn_of_peers(&self, home: &Home) {
        let (agent, server) = self.names();
        if home.config().settings.policy.admits_all_only_as_peers(agent, server) {
            let rule = self.rule("*");
            tracing::warn!(
                "every tool of \"{server}\" is admitted, only because tools.agentToAgent.allow has it. Take it out of there, and {rule}, with the tools that you mean in place of *"
            );
        }
    }

    /// Whether its steps go to a gateway's log.
    pub(crate) fn has_gateway(&self) -> bool {
        let (Self::Both { agent, .. } | Self::Agent { agent, .. } | Self::Server(agent)) = self;
        agent.client().is_some()
    }

    fn names(&self) -> (Option<&AgentId>, &AgentId) {
        match self {
            Self::Both { agent, server } => (Some(agent.id()), server.id()),
            Self::Agent { agent, server } => (Some(agent.id()), server),
            Self::Server(server) => (None, server.id()),
        }
    }

    /// Logs the steps that come before the tool runs. Returns the request too, if the other end
    /// needs it.
    pub(crate) fn open(
        &self,
        home: &Home,
        call: &Call<'_>,
        parent: Option<&HandoffId>,
    ) -> Result<(Open, Option<Record>), Refusal> {
        let opening = |server: &AgentId| {
            let mut opening = Opening::new(server.clone(), &call.task);
            (opening.tool, opening.parent) = (Some(call.tool.clone()), parent.cloned());
            opening
        };
        match self {
            Self::Both { agent, server } => {
                let work = agent.request_and_ack(&opening(server.id()), server)?;
                Ok((Open::Both(agent.clone(), work), None))
            }
            Self::Agent { agent, server } => {
                let request = agent.request_with(&opening(server))?;
                Ok((Open::Agent(agent.clone(), request.id().clone()), Some(request)))
            }
            Self::Server(server) => {
                let unsigned = || {
                    Refusal::new(
                        "unsigned",
                        "this server takes only calls that `handseal mcp --agent` has signed",
                    )
                };
                let [request] = meta::steps(&call.params).ok_or_else(unsigned)??;
                let request = addressed(home, &request, server, &[Kind::Request])?;
                // The log says which calls have run. This bounds the harm of one that is restored.
                let (age, window) =
                    (home.now().distance(request.body().time), home.settings().window());
                if age > window {
                    let reason =
                        format!("its date is over {} s from the server's clock", window.as_secs());
                    return Err(Refusal::new("stale", reason));
                }
                Ok((Open::Server(server.ack_call(&request, &call.tool, &call.task)?), None))
            }
        }
    }
}

impl Open {
    pub(crate) fn id(&self) -> &HandoffId {
        match self {
            Self::Both(_, work) | Self::Server(work) => work.ack().id(),
            Self::Agent(_, id) => id,
        }
    }
}

/// The accept or the cancel that the agent's end has sent.
pub(crate) fn last_step(
    home: &Home,
    server: &Agent,
    params: &Members<'_>,
) -> Result<Record, Refusal> {
    let [step] =
        meta::steps(params).ok_or_else(|| Refusal::new("unsigned", "it has no token"))??;
    addressed(home, &step, server, &[Kind::Accept, Kind::Cancel])
}

/// Checks and logs that step. Returns false if its call was refused here, and so has no handoff.
pub(crate) fn record(server: &Agent, step: &Record) -> Result<bool, Refusal> {
    match server.handoff_id(step) {
        Err(error) if error.code() == Code::Refused("orphaned_response") => Ok(false),
        logged => Ok(logged.map(|_| true)?),
    }
}

/// Signs `output` as the result.
pub(crate) fn result(work: &Work, output: Payload, status: Status) -> Result<Record, Refusal> {
    Ok(match status {
        Status::Done => work.result(output)?,
        Status::Failed => work.fail(output)?,
    })
}

/// Logs the ack and the result that the server's end signed, and accepts `output` if it is that result.
pub(crate) fn accept(
    home: &Home,
    agent: &Agent,
    id: &HandoffId,
    steps: &[Record; 2],
    (output, status): (Payload, Status),
) -> Result<Record, Refusal> {
    for (step, kind) in steps.iter().zip([Kind::Ack, Kind::Result]) {
        let step = addressed(home, step, agent, &[kind])?;
        if step.id() != id || step.body().step.status().is_some_and(|signed| signed != status) {
            return Err(Refusal::new("payload_mismatch", "its tokens are for another result"));
        }
        agent.handoff_id(&step)?;
    }
    Ok(agent.accept(id, output)?)
}

/// `step` with the names that it has here, if it is for `agent` and of one of these kinds. The
/// other end can then have nothing else logged.
fn addressed(home: &Home, step: &Record, agent: &Agent, kinds: &[Kind]) -> Result<Record, Refusal> {
    let step = home.as_known(step)?;
    if step.body().counterparty == *agent.id() && kinds.contains(&step.body().step.kind()) {
        return Ok(step);
    }
    Err(Refusal::new(
        "recipient-mismatch",
        format!("its token is no {} for \"{}\"", kinds[0], agent.id()),
    ))
}
