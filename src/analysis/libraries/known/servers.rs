//! Web and RPC servers, and their clients.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    frames: &[
        (Sign::Socket, Files(&["zmq/"])),
        (Sign::Server, Files(&[
            "uvicorn/", "gunicorn/", "werkzeug/", "starlette/", "aiohttp/web", "tornado/web.py",
            "grpc/_server.py", "ray/serve/",
        ])),
        (Sign::Server, Symbols(&["grpc::Server"])),
        (Sign::Client, Files(&["urllib3/", "fsspec/", "httpx/"])),
    ],
    ..Library::EMPTY
};
