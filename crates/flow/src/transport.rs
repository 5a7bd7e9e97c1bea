//! What carries frames between a client and a gateway.

/// One direction of a connection. Dropping it closes the connection.
pub trait Sink: Send + Sync {
    /// Passes on one frame. This must not block: a peer that cannot keep up is to be cut off.
    fn send(&self, frame: String);
}

/// A client's way to a gateway.
pub trait Transport: Send + Sync {
    /// The name by which the client knows the gateway, to which its proof of identity is bound.
    fn host(&self) -> &str;

    /// The URL that is dialled. With none, the gateway is the host's own, as one in this process is.
    fn url(&self) -> Option<&str> {
        None
    }

    /// Opens a connection. Frames from the gateway go to `inbox`, which is dropped when it ends.
    fn open(&self, inbox: Box<dyn Sink>) -> std::io::Result<Box<dyn Sink>>;
}
