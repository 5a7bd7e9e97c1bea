//! Opens a client's connections, on a runtime of their own.

use std::{io, sync::Mutex};

use rustls::pki_types::ServerName;
use tokio::{
    net::TcpStream,
    runtime::{Builder, Runtime},
};
use tokio_rustls::TlsConnector;

use crate::socket::Stream;

/// One thread carries the frames of every client in the process. The child of a fork lacks that
/// thread, so it starts its own, and leaves its parent's runtime alone.
pub(crate) fn runtime() -> io::Result<&'static Runtime> {
    static STARTED: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);
    let (mut started, process) = (handseal_core::lock(&STARTED), std::process::id());
    if let Some((_, runtime)) = started.filter(|(by, _)| *by == process) {
        return Ok(runtime);
    }
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("handseal-socket")
        .enable_all()
        .build()?;
    Ok(started.insert((process, Box::leak(Box::new(runtime)))).1)
}

pub(crate) async fn dial(
    host: &str,
    port: u16,
    tls: Option<&TlsConnector>,
) -> io::Result<Box<dyn Stream>> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    let Some(tls) = tls else { return Ok(Box::new(stream)) };
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok(Box::new(tls.connect(name, stream).await.map_err(explain_certificate)?))
}

/// rustls's own words for a certificate that no root has signed can be a dump of its bytes.
fn explain_certificate(error: io::Error) -> io::Error {
    let Some(rustls::Error::InvalidCertificate(cause)) =
        error.get_ref().and_then(|it| it.downcast_ref())
    else {
        return error;
    };
    let cause = handseal_core::text::clip(&cause.to_string(), 160);
    let advice = "if the system does not trust it, give its issuer's with --ca";
    io::Error::new(error.kind(), format!("invalid peer certificate: {advice} ({cause})"))
}
