"""A loopback proxy that loses the acknowledgement of a write."""

import asyncio
import contextlib


class AcknowledgementDroppingProxy:
    """Forwards a write to `upstream_port`, and may then close the connection with no response."""

    def __init__(self, upstream_port, generator):
        self.upstream_port, self.generator = upstream_port, generator
        self.drop_probability, self.drop_count = 0.03, 0

    async def __aenter__(self):
        self.server = await asyncio.start_server(self.handle_connection, "127.0.0.1", 0)
        self.port = self.server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self.server.close()
        self.server.abort_clients()
        await self.server.wait_closed()

    async def handle_connection(self, client_reader, client_writer):
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.upstream_port)
        except OSError:
            client_writer.close()
            return
        drops_response = False

        async def forward_data(source, destination):
            nonlocal drops_response
            try:
                with contextlib.suppress(OSError):
                    while data := await source.read(65536):
                        if source is reader and drops_response:
                            self.drop_count += 1
                            break
                        if source is client_reader and b'"type":' in data:  # It carries records.
                            drops_response = self.generator.random() < self.drop_probability
                        destination.write(data)
            finally:
                client_writer.close()
                writer.close()

        await asyncio.gather(
            forward_data(client_reader, writer), forward_data(reader, client_writer)
        )
