//! `handseal sign`: text in, signed requests out.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use anyhow::{Context, Result};
use handseal::{Agent, Draft, Reason, SessionKey, gateway::Unsendable};

use crate::{Exit, Location, input, output};

/// Sign a message, and print it as a request on one line
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal sign --from researcher --to writer \"hello\"")]
pub(crate) struct Sign {
    /// The sender: an agent's name, or a session key
    #[arg(long, value_name = "SESSION")]
    from: String,
    /// The recipient: an agent's name, or a session key
    #[arg(long, value_name = "SESSION")]
    to: String,
    /// A context, signed with the message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "sibling")]
    context: Option<String>,
    /// Make a sibling.send request: peer chat of up to 4,096 bytes
    #[arg(long)]
    sibling: bool,
    /// Sign each line of standard input as a message, skipping blank ones
    #[arg(long, conflicts_with = "text")]
    lines: bool,
    #[command(flatten)]
    cleaning: input::Cleaning,
    /// The message [default: standard input, byte for byte]
    text: Option<String>,
}

struct Signer<'a> {
    args: &'a Sign,
    agent: Agent,
    to: SessionKey,
    /// The most bytes that `check` reads as one request.
    limit: usize,
}

impl Sign {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let home = location.open()?;
        let _following = crate::network::Following::start(&home)?;
        let limit = home.config().settings.max_request_bytes();
        let agent = home.agent(&self.from)?;
        let signer = Signer { args: &self, to: agent.recipient(&self.to)?, agent, limit };
        if self.lines {
            return signer.sign_lines();
        }
        let mut message = self.text.clone().unwrap_or_default().into_bytes();
        if self.text.is_none() {
            io::stdin().take(limit as u64 + 1).read_to_end(&mut message)?;
        }
        writeln!(io::stdout(), "{}", signer.sign(&message)?)?;
        Ok(Exit::Done)
    }
}

impl Signer<'_> {
    fn sign_lines(&self) -> Result<Exit> {
        let mut input = BufReader::with_capacity(64 << 10, handseal_fs::decode(io::stdin()));
        let (mut out, mut exit) =
            (BufWriter::with_capacity(64 << 10, io::stdout().lock()), Exit::Done);
        for number in 1u64.. {
            // The next line may be long in coming, and the reader must not wait for it.
            if !input.buffer().contains(&b'\n') {
                out.flush()?;
            }
            let mut line = Vec::new();
            if (&mut input).take(self.limit as u64 + 1).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            if line.pop_if(|last| *last == b'\n').is_none() && line.len() > self.limit {
                input.skip_until(b'\n')?;
            }
            line.pop_if(|last| *last == b'\r');
            if line.trim_ascii().is_empty() {
                continue;
            }
            match self.sign(&line).with_context(|| format!("line {number}")) {
                Ok(request) => writeln!(out, "{request}")?,
                Err(error)
                    if matches!(error.downcast_ref(), Some(handseal::Error::Unsendable(_))) =>
                {
                    exit = output::fail(&error)
                }
                Err(error) => return Err(error),
            }
        }
        out.flush()?;
        Ok(exit)
    }

    fn sign(&self, message: &[u8]) -> Result<String> {
        self.fits(message)?;
        let text = str::from_utf8(message).context("the message is not UTF-8 text")?;
        let clean = |text: &str| self.args.cleaning.apply(text);
        let draft = if self.args.sibling {
            Draft::sibling(self.to.agent().clone(), &clean(text), Vec::new())
        } else {
            Draft::with_context(
                self.to.clone(),
                clean(text),
                self.args.context.as_deref().map(clean),
            )
        };
        let request = self.agent.sign_draft(draft)?.to_json();
        self.fits(request.as_bytes())?;
        Ok(request)
    }

    fn fits(&self, bytes: &[u8]) -> Result<(), handseal::Error> {
        let too_large = || Unsendable::Rejected(vec![Reason::RequestTooLarge(self.limit)]).into();
        (bytes.len() <= self.limit).then_some(()).ok_or_else(too_large)
    }
}
