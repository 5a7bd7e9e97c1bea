//! `handseal send`: one message through a gateway.

use std::time::Duration;

use anyhow::Result;
use handseal::{
    flow::{Client, Message, Status},
    handoff::HandoffId,
};

use crate::{
    Exit, Location, input,
    network::{self, Remote},
    output::{self, say},
};

/// Send a message through a gateway, and print the first reply
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  handseal send --gateway ws://127.0.0.1:18789 --from researcher --to writer \"hello\"")]
pub(crate) struct Send {
    #[command(flatten)]
    remote: Remote,
    /// The sender: an agent's name, or a session key [default: inside a run, its session]
    #[arg(long, value_name = "SESSION")]
    from: Option<String>,
    /// Send as the operator, by proving the owner key. The text is signed with it, and not wrapped
    #[arg(long, conflicts_with_all = ["from", "sibling"])]
    operator: bool,
    /// The recipient: an agent's name, or a session key
    #[arg(long, value_name = "SESSION")]
    to: String,
    /// A context, signed with the message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "sibling")]
    context: Option<String>,
    /// Send peer chat of up to 4,096 bytes, which gets no reply
    #[arg(long)]
    sibling: bool,
    /// Ask for one run and its reply, with no further turn and no announce
    #[arg(long, conflicts_with = "sibling")]
    once: bool,
    /// The same, and sign the message and its reply as the task and the result of a handoff
    #[arg(long, conflicts_with_all = ["sibling", "operator"])]
    handoff: bool,
    /// How long to wait for the reply. 0 does not wait
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = network::seconds)]
    timeout: Duration,
    /// The same key again fetches the first attempt's reply, and starts no second run
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Print {"status","runId","reply","reasons","verified","bound","handoff"}
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cleaning: input::Cleaning,
    /// The message [default: standard input, byte for byte]
    text: Option<String>,
}

impl Send {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let home = location.open()?;
        let socket = self.remote.socket(&home)?;
        let _polling = network::Following::partners(&home, &self.remote.certificates)?;
        let from = (!self.operator).then(|| network::sender(self.from)).transpose()?;
        // Said first, since only this key fetches the result once the wait is interrupted.
        let drawn =
            (self.handoff && self.idempotency_key.is_none()).then(HandoffId::random).transpose()?;
        drawn.iter().for_each(|key| {
            output::remark(format_args!("sending under the idempotency key {key}"))
        });
        let message = Message {
            context: self.context.map(|context| self.cleaning.apply(&context)),
            sibling: self.sibling.then(Vec::new),
            timeout: self.timeout,
            once: self.once,
            handoff: self.handoff,
            idempotency_key: self.idempotency_key.or(drawn.map(|key| key.to_string())),
            ..Message::new(&self.to, input::message(self.text, self.cleaning, &home)?)
        };
        let client = match from {
            Some(from) => home.agent(&from).and_then(|agent| {
                let client = Client::new(agent.clone(), socket).under(network::parent(&agent));
                client.catch_up();
                agent.recipient(&self.to).map(|_| client)
            }),
            None => Ok(Client::operator(home, socket)),
        };
        let answer = network::answered(
            client.and_then(|client| Ok(network::in_run(client).send_with(message)?)),
        )?;
        if self.json {
            output::json(&answer)?;
            return Ok(network::exit(&answer));
        }
        network::explain(&answer);
        answer.handoff.iter().for_each(|id| output::remark(format_args!("handoff {id}")));
        if answer.bound == Some(false) {
            output::remark(
                "the reply is unbound: its signature does not show which message it answers",
            );
        }
        match (&answer.reply, answer.status) {
            (Some(reply), _) => reply.lines().try_for_each(|line| say!("{line}"))?,
            (None, Status::Accepted) => say!("accepted as {}", answer.run_id)?,
            (None, Status::Ok) => output::remark("the run ended with no reply"),
            (None, Status::Timeout | Status::Error) => {
                output::remark(format_args!("its idempotency key is {}", answer.run_id));
            }
            (None, Status::Rejected) => {}
        }
        Ok(network::exit(&answer))
    }
}
