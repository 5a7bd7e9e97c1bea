//! Runs the binary in a folder of its own, apart from the developer's home and settings.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const CONFIG: &str = "home/handseal.json";
pub(crate) const LOG: &str = "home/chain/0000000000000000.jsonl";
pub(crate) const NONCES: &str = "home/identity/agent-message-nonces.jsonl";
pub(crate) const ANY_PORT: &str = "--listen 127.0.0.1:0";
pub(crate) const SIGN: &str = "sign --from researcher --to writer";

/// A working folder, whose `home` is the handseal home.
pub(crate) struct Site(TempDir);

impl Site {
    pub(crate) fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With a home for `researcher` and `writer`.
    pub(crate) fn new() -> Self {
        let site = Self::empty();
        site.run("init --agents researcher,writer").exits(0);
        site
    }

    /// `args` are split at spaces.
    pub(crate) fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_handseal"));
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("HANDSEAL_") {
                command.env_remove(name);
            }
        }
        command.current_dir(&self.0).env("HOME", self.0.path()).env("HANDSEAL_HOME", "home");
        command.args(args.split(' '));
        command
    }

    pub(crate) fn run(&self, args: &str) -> Ran {
        self.pipe(args, "")
    }

    pub(crate) fn pipe(&self, args: &str, input: &str) -> Ran {
        run(self.command(args), input)
    }

    /// Starts a command that goes on running.
    pub(crate) fn start(&self, args: &str) -> Running {
        Running::start(self.command(args))
    }

    /// Starts `serve`, with its log in `serve.log`. Returns it and its URL.
    pub(crate) fn serve(&self, args: &str) -> (Running, String) {
        let mut command = self.command(&format!("serve {args}"));
        command.stderr(fs::File::create(self.path("serve.log")).unwrap());
        let server = Running::start(command);
        let url = server.line().strip_prefix("listening on ").unwrap().to_owned();
        (server, url)
    }

    /// Starts `agent` on a shell script, in which `$0` is the binary, and waits until it is ready.
    pub(crate) fn agent(&self, args: &str, url: &str, script: &str) -> Running {
        let mut command = self.command(&format!("agent {args} --gateway {url} -- sh -c"));
        command.args([script, env!("CARGO_BIN_EXE_handseal")]);
        let agent = Running::start(command);
        assert_eq!(agent.line(), "ready");
        agent
    }

    /// A new request from `researcher` to `writer`.
    pub(crate) fn hello(&self) -> String {
        self.pipe(SIGN, "hello").exits(0).out
    }

    pub(crate) fn set_mode(&self, mode: &str) {
        let mut config: Value = self.read(CONFIG).parse().unwrap();
        config["agents"]["messaging"]["signing"]["mode"] = mode.into();
        self.write(CONFIG, &config.to_string());
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub(crate) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    pub(crate) fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text).unwrap();
    }

    pub(crate) fn remove(&self, file: &str) {
        fs::remove_file(self.path(file)).unwrap();
    }

    /// Every file under `folder`, with its bytes.
    pub(crate) fn files(&self, folder: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths =
            self.0.path().join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
        let files = |path: PathBuf| {
            if path.is_dir() {
                self.files(path)
            } else {
                [(path.clone(), fs::read(path).unwrap())].into()
            }
        };
        paths.flat_map(files).collect()
    }
}

pub(crate) fn run(command: Command, input: &str) -> Ran {
    let program = command.get_program().to_owned();
    let output = assert_cmd::Command::from_std(command).write_stdin(input).output();
    let output = output.map_err(|error| format!("cannot run {program:?}: {error}")).unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code(), out, err }
}

/// Waits for another process. The limit only turns a hang into a failure.
#[track_caller]
pub(crate) fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn has_ended(pid: &str) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", pid.trim()]).output();
    matches!(state.unwrap().stdout.trim_ascii().first(), None | Some(b'Z'))
}

pub(crate) fn metric(url: &str, line: &str) -> bool {
    get(url, "/metrics").contains(&format!("\nhandseal_{line}\n"))
}

/// Once the file has a whole line.
pub(crate) fn written(site: &Site, file: &str) -> String {
    until(|| fs::read_to_string(site.path(file)).is_ok_and(|text| text.ends_with('\n')));
    site.read(file)
}

pub(crate) fn dial(url: &str) -> TcpStream {
    let stream = TcpStream::connect(&url["ws://".len()..]).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

/// The whole response, or nothing if the socket is turned away.
pub(crate) fn get(url: &str, path: &str) -> String {
    let (mut stream, mut response) = (dial(url), String::new());
    let _ = write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let _ = stream.read_to_string(&mut response);
    response
}

/// A command that has ended.
#[derive(Debug)]
#[must_use]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

/// The output of a command whose exit status has been checked.
#[derive(Debug)]
pub(crate) struct Printed {
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Printed {
        assert_eq!(self.code, Some(code), "{:.2000}\n{}", self.out, self.err);
        Printed { out: self.out, err: self.err }
    }
}

impl Printed {
    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        assert!(self.out.contains(text), "no {text:?} in {self:?}");
        self
    }

    #[track_caller]
    pub(crate) fn warns(self, text: &str) -> Self {
        assert!(self.err.contains(text), "no {text:?} on standard error in {self:?}");
        self
    }

    pub(crate) fn json(&self) -> Value {
        self.out.parse().unwrap()
    }

    pub(crate) fn json_lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| line.parse().unwrap()).collect()
    }
}

/// A command that is killed when this is dropped.
pub(crate) struct Running {
    child: Child,
    lines: mpsc::Receiver<String>,
}

impl Running {
    pub(crate) fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (out, (printed, lines)) =
            (BufReader::new(child.stdout.take().unwrap()), mpsc::channel());
        thread::spawn(move || {
            out.lines().map_while(Result::ok).try_for_each(|line| printed.send(line))
        });
        Self { child, lines }
    }

    /// The next line that it prints. The limit only turns a hang into a failure.
    pub(crate) fn line(&self) -> String {
        self.lines.recv_timeout(Duration::from_secs(60)).unwrap()
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends it a signal, and returns its exit status.
    pub(crate) fn signal(mut self, signal: Signal) -> Option<i32> {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.child.wait().unwrap().code()
    }

    /// Waits for it to end, and returns its exit status.
    pub(crate) fn wait(mut self) -> Option<i32> {
        until(|| self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    pub(crate) fn ask(&mut self, input: &str) -> String {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
        self.line()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
