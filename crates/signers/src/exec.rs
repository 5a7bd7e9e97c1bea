//! Signs by running a program: `COMMAND public-key` and `COMMAND sign`.

use std::{
    io::{self, ErrorKind, Read, Write},
    os::{fd::AsFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use handseal_core::text;
use handseal_identity::{PublicKey, Signature};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, ioctl_fionbio},
    process::{Pid, Signal, kill_process_group},
};

use crate::{
    calls::{Failure, time_left},
    forms, paths,
};

/// Far more than any form of a key or a signature, or any complaint.
const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// A program's end is looked for this often, since what it leaves running may keep its pipes open.
const EXIT_POLL: Duration = Duration::from_millis(20);
/// The same once its pipes are closed, when the end is near.
const LAST_EXIT_POLL: Duration = Duration::from_micros(200);

pub(crate) struct Program {
    /// As it was typed. Errors leave the arguments out, since other agents may see them.
    pub(crate) name: String,
    arguments: Vec<String>,
    folder: PathBuf,
}

impl Program {
    /// Splits `command` into words as a shell would, and expands nothing.
    pub(crate) fn parse(command: &str, folder: &Path) -> Result<Self, String> {
        let words = shlex::split(command).ok_or("the command has a quote that is not closed")?;
        let mut words = words.into_iter();
        let name = words.next().ok_or("`exec:` needs a command")?;
        // Errors name the program, and this could be a token.
        if name.split_once('=').is_some_and(|(variable, _)| !variable.contains('/')) {
            return Err("no shell runs the command: set its variables in the environment".into());
        }
        Ok(Self { name, arguments: words.collect(), folder: folder.into() })
    }

    pub(crate) fn public(&self, deadline: Instant) -> Result<PublicKey, Failure> {
        let printed = self.run("public-key", &[], deadline)?;
        Ok(forms::public_key(&printed)
            .ok_or_else(|| unreadable("public-key", &printed, forms::PUBLIC_KEY))?)
    }

    pub(crate) fn sign(&self, message: &[u8], deadline: Instant) -> Result<Signature, Failure> {
        let printed = self.run("sign", message, deadline)?;
        Ok(forms::signature(&printed).ok_or_else(|| {
            unreadable("sign", &printed, "an Ed25519 signature as base64, hex or 64 bytes")
        })?)
    }

    fn run(&self, verb: &str, input: &[u8], deadline: Instant) -> Result<Vec<u8>, Failure> {
        let program = paths::resolve_code(&self.folder, &self.name);
        let mut command = Command::new(&program);
        command.args(&self.arguments).arg(verb).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // A command that names no relative path does not need the folder to last.
        command.current_dir(if self.folder.is_dir() { &self.folder } else { Path::new("/") });
        let spawned = command.spawn();
        let mut child =
            spawned.map_err(|error| format!("cannot run {}: {error}", program.display()))?;
        let (status, [out, err]) = converse(&mut child, input, deadline).inspect_err(|_| {
            // With all that it has started.
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            let _ = child.wait();
        })?;
        if status.success() {
            return Ok(out);
        }
        let said =
            Vec::from_iter(String::from_utf8_lossy(&err).split_whitespace().map(String::from));
        let said = if said.is_empty() { String::new() } else { format!(": {}", said.join(" ")) };
        Err(format!("`{verb}` ended with {status}{}", text::clip(&said, 400)).into())
    }
}

/// What was printed is not quoted: it could be a private key.
fn unreadable(verb: &str, printed: &[u8], wanted: &str) -> String {
    format!("`{verb}` printed {} bytes, which are not {wanted}", printed.len())
}

/// Feeds the program, and gathers its standard output and error until it ends.
fn converse(
    child: &mut Child,
    mut input: &[u8],
    deadline: Instant,
) -> Result<(ExitStatus, [Vec<u8>; 2]), Failure> {
    let broken = |error: io::Error| format!("cannot talk to it: {error}");
    let (mut stdin, mut stdout, mut stderr) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (mut out, mut err) = (Vec::new(), Vec::new());
    for pipe in [fd(&stdin), fd(&stdout), fd(&stderr)].into_iter().flatten() {
        ioctl_fionbio(pipe, true).map_err(|error| broken(error.into()))?;
    }
    loop {
        // First, so that all it printed is read below.
        let ended = child.try_wait().map_err(broken)?;
        if let Some(pipe) = &mut stdin {
            match pipe.write(input) {
                Ok(written) => input = &input[written..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // It did not read its input, and its status or its signature will show that.
                Err(_) => input = &[],
            }
        }
        stdin.take_if(|_| input.is_empty());
        drain(&mut stdout, &mut out).and_then(|()| drain(&mut stderr, &mut err)).map_err(broken)?;
        if let Some(status) = ended {
            return Ok((status, [out, err]));
        }
        let awaited = [
            (fd(&stdin), PollFlags::OUT),
            (fd(&stdout), PollFlags::IN),
            (fd(&stderr), PollFlags::IN),
        ];
        let awaited = awaited
            .into_iter()
            .filter_map(|(pipe, event)| Some(PollFd::from_borrowed_fd(pipe?, event)));
        let mut awaited = Vec::from_iter(awaited);
        let wait =
            time_left(deadline)?.min(if awaited.is_empty() { LAST_EXIT_POLL } else { EXIT_POLL });
        match poll(&mut awaited, Some(&Timespec::try_from(wait).expect("it is under a second"))) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(broken(error.into()).into()),
        }
    }
}

fn fd(pipe: &Option<impl AsFd>) -> Option<std::os::fd::BorrowedFd<'_>> {
    pipe.as_ref().map(AsFd::as_fd)
}

/// Reads what is there, and closes the pipe at its end.
fn drain(pipe: &mut Option<impl Read>, into: &mut Vec<u8>) -> io::Result<()> {
    let Some(open) = pipe else { return Ok(()) };
    match open.take((MAX_OUTPUT_BYTES + 1 - into.len()) as u64).read_to_end(into) {
        _ if into.len() > MAX_OUTPUT_BYTES => {
            return Err(io::Error::other("it printed over 64 KiB"));
        }
        Ok(_) => *pipe = None,
        Err(error) if error.kind() == ErrorKind::WouldBlock => {}
        Err(error) => return Err(error),
    }
    Ok(())
}
