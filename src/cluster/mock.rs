//! A scripted HTTPS server on loopback, for answers that a real API server cannot be made to give.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::Api;
use super::kubeconfig::{Access, Trust};
use super::pki::CaBundle;
use crate::model::endpoint::Endpoint;

pub enum Reply {
    Text(u16, String),
    /// No body, and this one header.
    Header(u16, String),
    /// A watch that opens, and then has no news.
    Quiet,
    Hang,
}

impl Reply {
    pub fn json(status: u16, body: serde_json::Value) -> Self {
        Self::Text(status, body.to_string())
    }
}

pub struct Mock {
    pub endpoint: Endpoint,
    pub ca: CaBundle,
    requests: Arc<Mutex<Vec<String>>>,
}

fn new_issuer() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, "mock CA");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

pub fn new_ca() -> CaBundle {
    CaBundle::parse(&new_issuer().pem()).unwrap()
}

impl Mock {
    pub fn serve(replies: Vec<Reply>) -> Self {
        Self::serve_with(|_| replies)
    }

    /// Answers one request with each reply, in order. `script` is given the server's own CA.
    pub fn serve_with(script: impl FnOnce(&CaBundle) -> Vec<Reply>) -> Self {
        let issuer = new_issuer();
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let leaf = params.signed_by(&key, &issuer).unwrap();

        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![leaf.into()], key);
        let config = Arc::new(config.unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self {
            endpoint: listener.local_addr().unwrap().to_string().parse().unwrap(),
            ca: CaBundle::parse(&issuer.pem()).unwrap(),
            requests: Arc::default(),
        };
        let replies = script(&mock.ca);
        let requests = mock.requests.clone();
        std::thread::spawn(move || {
            for (reply, socket) in replies.into_iter().zip(listener.incoming()) {
                let connection = ServerConnection::new(config.clone()).unwrap();
                let stream = StreamOwned::new(connection, socket.unwrap());
                drop(answer(BufReader::new(stream), reply, &requests));
            }
        });
        mock
    }

    pub fn api(&self) -> Api {
        Api::new(&Access::anonymous(&self.endpoint.url(), Trust::Ca(self.ca.clone())).unwrap())
            .unwrap()
    }

    /// The head of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn answer(
    mut stream: BufReader<impl Read + Write>,
    reply: Reply,
    requests: &Mutex<Vec<String>>,
) -> std::io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head)? > 0 {}
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    stream.read_exact(&mut vec![0; length.unwrap_or(0)])?;
    requests.lock().unwrap().push(head);
    let writer = stream.get_mut();
    let start = |status: u16| format!("HTTP/1.1 {status} X\r\nconnection: close\r\n");
    match reply {
        Reply::Text(status, body) => {
            let head = format!("{}content-length: {}\r\n", start(status), body.len());
            return write!(writer, "{head}\r\n{body}");
        }
        Reply::Header(status, header) => {
            let head = format!("{}content-length: 0\r\n", start(status));
            return write!(writer, "{head}{header}\r\n\r\n");
        }
        Reply::Quiet => write!(writer, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n")?,
        Reply::Hang => {}
    }
    stream.read(&mut [0]).map(drop)
}
