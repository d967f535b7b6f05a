//! The HTTP server of `/metrics` and `/healthz`.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};

const MAX_CLIENTS: usize = 64;
const MAX_BUFFER_BYTES: usize = 8192;
const HEADER_LIMIT: Duration = Duration::from_secs(5);
const CLIENT_LIMIT: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const NOT_FOUND_HINT: &str = "try /metrics or /healthz\n";

/// Gives the text of `/metrics`.
pub type Page = Rc<dyn Fn() -> String>;

/// Gives the text of a failing `/healthz`, which is empty while all is well.
pub type Faults = Rc<dyn Fn() -> String>;

pub fn page_of(registry: &Registry) -> String {
    let mut page = String::new();
    encode(&mut page, registry).map_or(String::new(), |()| page)
}

/// When it is full, the oldest connection gives way, so idle ones cannot keep a probe out.
pub async fn serve(listener: TcpListener, page: Page, faults: Faults) {
    let mut tasks = JoinSet::new();
    let mut clients = VecDeque::<AbortHandle>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        clients.retain(|client| !client.is_finished());
        if clients.len() >= MAX_CLIENTS
            && let Some(oldest) = clients.pop_front()
        {
            oldest.abort();
        }
        clients.push_back(tasks.spawn_local(converse(stream, page.clone(), faults.clone())));
        // A request that has arrived is answered before a burst of connections can evict it.
        tokio::task::yield_now().await;
    }
}

async fn converse(stream: TcpStream, page: Page, faults: Faults) {
    let service = service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(answer(&request, &page(), &faults())))
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_LIMIT)
        .max_buf_size(MAX_BUFFER_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    drop(tokio::time::timeout(CLIENT_LIMIT, connection).await);
}

fn answer(request: &Request<Incoming>, page: &str, faults: &str) -> Response<String> {
    let (status, kind, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => (StatusCode::OK, OPEN_METRICS, page),
        (&Method::GET | &Method::HEAD, "/healthz") => match faults {
            "" => (StatusCode::OK, "text/plain", "ok\n"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "text/plain", faults),
        },
        _ => (StatusCode::NOT_FOUND, "text/plain", NOT_FOUND_HINT),
    };
    let mut response = Response::new(body.to_owned());
    *response.status_mut() = status;
    let kind = HeaderValue::from_static(kind);
    response.headers_mut().insert(CONTENT_TYPE, kind);
    response
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::host::system::{System, ThisHost};

    #[tokio::test]
    async fn idle_connections_keep_no_request_waiting() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let local = tokio::task::LocalSet::new();
        let page = Rc::new(|| "the page".to_owned());
        local.spawn_local(serve(listener, page, Rc::new(String::new)));
        let clients = async {
            let mut idle = Vec::new();
            for _ in 0..2 * MAX_CLIENTS {
                idle.push(TcpStream::connect(address).await.unwrap());
            }
            assert!(ThisHost::default().is_healthy(Some(address)).await);
            assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
            for (path, end) in [("/metrics?a=b", "the page"), ("/", "/healthz\n")] {
                let mut stream = TcpStream::connect(address).await.unwrap();
                let request = format!("GET {path} HTTP/1.0\r\n\r\n");
                stream.write_all(request.as_bytes()).await.unwrap();
                let mut answer = String::new();
                stream.read_to_string(&mut answer).await.unwrap();
                assert!(answer.ends_with(end), "{answer}");
            }
        };
        let finished = tokio::time::timeout(HEADER_LIMIT, local.run_until(clients));
        finished.await.unwrap();
    }
}
