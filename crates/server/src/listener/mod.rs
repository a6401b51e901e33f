//! Accepts clients and speaks HTTP/1.1 with them, in TLS or not. No client is waited for without end.

mod prefix;
mod timeout;
mod tls;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

pub use self::prefix::PathPrefix;
use self::timeout::WithTimeout;
pub use self::tls::Tls;
use crate::console::is_console_path;

/// Accepting fails when the process is out of files or memory, which trying again at once won't mend.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// In the extensions of a request to the console, whose pages and cookies depend on how the server is reached.
#[derive(Clone, Default)]
pub(crate) struct Site {
    pub prefix: PathPrefix,
    pub has_tls: bool,
}

pub struct Server {
    pub tls: Option<Arc<Tls>>,
    pub prefix: PathPrefix,
    pub client_timeout: Duration,
    pub max_connections: usize,
}

impl Server {
    /// Returns after `stop`, once the requests under way are answered.
    pub async fn run(self, listener: TcpListener, router: Router, stop: CancellationToken) {
        let permits = Arc::new(Semaphore::new(self.max_connections));
        let clients = TaskTracker::new();
        let this = Arc::new(self);
        let accepting = async {
            // Further clients wait in the system's backlog, where they cost us nothing.
            while let Ok(permit) = permits.clone().acquire_owned().await {
                let (socket, peer) = match listener.accept().await {
                    Ok(accepted) => accepted,
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a client");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                        continue;
                    }
                };
                let this = this.clone();
                let router = router.clone();
                let stop = stop.child_token();
                clients.spawn(async move {
                    if let Err(error) = this.serve_connection(socket, peer, router, stop).await {
                        tracing::debug!(target: crate::observe::LOG_TARGET, %peer, %error, "a client's connection ended badly");
                    }
                    drop(permit);
                });
            }
        };
        stop.run_until_cancelled(accepting).await;
        drop(listener);
        clients.close();
        clients.wait().await;
    }

    async fn serve_connection(
        &self,
        socket: TcpStream,
        peer: SocketAddr,
        router: Router,
        stop: CancellationToken,
    ) -> std::io::Result<()> {
        socket.set_nodelay(true)?;
        let socket = WithTimeout::socket(socket, self.client_timeout)?;
        let stream: Box<dyn Duplex> = match &self.tls {
            None => Box::new(socket),
            Some(tls) => {
                let handshake = tokio::time::timeout(self.client_timeout, tls.acceptor().accept(socket));
                let Some(secured) = stop.run_until_cancelled(handshake).await else { return Ok(()) };
                Box::new(secured??)
            }
        };
        let answer = hyper::service::service_fn(|request| self.answer(request, peer, router.clone()));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.client_timeout)
            .serve_connection(TokioIo::new(stream), answer);
        let mut connection = std::pin::pin!(connection);
        let ended = match stop.run_until_cancelled(connection.as_mut()).await {
            Some(ended) => ended,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        ended.map_err(std::io::Error::other)
    }

    async fn answer(
        &self,
        request: http::Request<Incoming>,
        peer: SocketAddr,
        router: Router,
    ) -> Result<http::Response<Body>, Infallible> {
        let mut request = request.map(|body| Body::new(WithTimeout::new(body, self.client_timeout)));
        request.extensions_mut().insert(ConnectInfo(peer));
        self.prefix.remove_from(request.uri_mut());
        if is_console_path(request.uri().path()) {
            request
                .extensions_mut()
                .insert(Site { prefix: self.prefix.clone(), has_tls: self.tls.is_some() });
        }
        let mut response = router.oneshot(request).await?;
        self.prefix.add_to_location(response.headers_mut());
        Ok(response)
    }
}
