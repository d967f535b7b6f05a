//! Commands that are running or have finished, and assertions on them.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::patience;

/// What a command did. Its assertions chain, and show all of it when they fail.
#[derive(Default)]
pub struct Output {
    command: String,
    /// `None` while the command runs.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit code {code}\n{self}");
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// Asserts that stderr, where progress, warnings and errors go, holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "expected {text:?} on stderr\n{self}"
        );
        self
    }

    /// Asserts that stdout, where results go, holds `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "expected {text:?} on stdout\n{self}"
        );
        self
    }

    #[track_caller]
    pub fn never_mentions(self, text: &str) -> Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "did not expect {text:?}\n{self}"
        );
        self
    }

    #[track_caller]
    pub fn within(self, limit: Duration) -> Self {
        assert!(
            self.elapsed <= limit,
            "expected an end within {limit:?}\n{self}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("stdout is not JSON: {error}\n{self}"),
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            command,
            code,
            stdout,
            stderr,
            elapsed,
        } = self;
        let state = code.map_or("running".to_owned(), |code| format!("exit code {code}"));
        write!(
            f,
            "$ {command}\n{state} after {elapsed:.1?}\n-- stdout\n{stdout}-- stderr\n{stderr}"
        )
    }
}

enum Line {
    Stdout(String),
    Stderr(String),
}

/// A command that is still running.
pub struct Running {
    child: Child,
    lines: Receiver<(Instant, Line)>,
    started: Instant,
    output: Output,
}

impl Running {
    pub(super) fn start(command: &mut Command, description: String, input: &[u8]) -> Self {
        let started = Instant::now();
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().expect("start a command");
        let (sender, lines) = channel();
        forward(child.stdout.take().unwrap(), Line::Stdout, sender.clone());
        forward(child.stderr.take().unwrap(), Line::Stderr, sender);
        // A command that stops reading has failed, and its own output says why.
        let _ = child.stdin.take().unwrap().write_all(input);
        Self {
            child,
            lines,
            started,
            output: Output {
                command: description,
                ..Output::default()
            },
        }
    }

    /// Waits until stderr holds `text`, which must happen within `limit` of the command's start.
    #[track_caller]
    pub fn says_within(&mut self, limit: Duration, text: &str) -> &mut Self {
        self.says(text);
        assert!(
            self.output.elapsed <= limit,
            "expected {text:?} within {limit:?}\n{}",
            self.output
        );
        self
    }

    /// Waits until stderr holds `text`.
    #[track_caller]
    pub fn says(&mut self, text: &str) -> &mut Self {
        while !self.output.stderr.contains(text) {
            assert!(
                self.read_line(),
                "it ended without saying {text:?}\n{}",
                self.output
            );
        }
        self
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("poll a command").is_none()
    }

    #[track_caller]
    pub fn finish(mut self) -> Output {
        while self.read_line() {}
        let status = self.child.wait().expect("wait for a command");
        Output {
            code: Some(status.code().unwrap_or(-1)),
            elapsed: self.started.elapsed(),
            ..self.output
        }
    }

    /// Returns false at the end of the output.
    #[track_caller]
    fn read_line(&mut self) -> bool {
        match self
            .lines
            .recv_timeout(patience().saturating_sub(self.started.elapsed()))
        {
            Ok((time, line)) => {
                self.output.elapsed = time - self.started;
                match line {
                    Line::Stdout(text) => self.output.stdout += &text,
                    Line::Stderr(text) => self.output.stderr += &text,
                }
                true
            }
            Err(RecvTimeoutError::Disconnected) => false,
            Err(RecvTimeoutError::Timeout) => {
                panic!("still running after {:?}\n{}", patience(), self.output)
            }
        }
    }
}

fn forward(
    stream: impl Read + Send + 'static,
    tag: fn(String) -> Line,
    to: Sender<(Instant, Line)>,
) {
    thread::spawn(move || {
        for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
            let text = format!("{}\n", String::from_utf8_lossy(&line));
            if to.send((Instant::now(), tag(text))).is_err() {
                break;
            }
        }
    });
}
