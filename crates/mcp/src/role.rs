//! Whose keys a proxy has, and the steps that it therefore takes in a call's handoff.

use handseal::{
    Agent, AgentId, Code, Error, Home,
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
        match self {
            Self::Both { agent, server } => {
                policy.tool_admission(agent.id(), server.id(), tool).is_some()
            }
            Self::Agent { agent, server } => {
                policy.tool_admission(agent.id(), server, tool).is_some()
            }
            Self::Server(server) => policy.offers(server.id(), tool),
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
    /// Signs a cancel if the agent's key is here. Returns it if the other end needs it.
    pub(crate) fn cancel(&self, reason: &str) -> Option<Record> {
        let (agent, id) = match self {
            Self::Both(agent, work) => (agent, work.ack().id()),
            Self::Agent(agent, id) => (agent, id),
            Self::Server(_) => return None,
        };
        match agent.cancel(id, Some(reason)) {
            Ok(cancel) => return matches!(self, Self::Agent(..)).then_some(cancel),
            // It has a result already.
            Err(error) if error.code() == Code::Refused("out_of_order") => {}
            Err(error) => tracing::warn!("handoff {id} is left open: {error}"),
        }
        None
    }
}

/// Logs the accept or the cancel that the agent's end has sent. Returns the handoff that a cancel ends.
pub(crate) fn record_last(
    home: &Home,
    server: &Agent,
    params: &Members<'_>,
) -> Result<Option<HandoffId>, Refusal> {
    let [step] =
        meta::steps(params).ok_or_else(|| Refusal::new("unsigned", "it has no token"))??;
    let step = addressed(home, &step, server, &[Kind::Accept, Kind::Cancel])?;
    match server.handoff_id(&step) {
        // Its call was refused here.
        Err(error) if error.code() == Code::Refused("orphaned_response") => Ok(None),
        id => Ok(Some(id?).filter(|_| step.body().step.kind() == Kind::Cancel)),
    }
}

/// Signs `output` as the result.
pub(crate) fn result(work: &Work, output: Payload, status: Status) -> Result<Record, Error> {
    match status {
        Status::Done => work.result(output),
        Status::Failed => work.fail(output),
    }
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
