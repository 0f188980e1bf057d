use std::io::{Read, Write};

fn main() -> std::io::Result<()> {
    for client in std::net::TcpListener::bind("0.0.0.0:3000")?.incoming() {
        let mut client = client?;
        client.read(&mut [0; 4096])?;
        write!(client, "HTTP/1.0 200 OK\r\n\r\n{}", greet::WORD)?;
    }
    Ok(())
}

#[test]
fn word() {
    assert_eq!(greet::WORD, "hello");
}
