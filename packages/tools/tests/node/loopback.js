// The reference server and the conformance suite listen on every interface, and have no setting
// for that.
import dns from "node:dns";
import { Server } from "node:net";

const { listen } = Server.prototype;
const { lookup } = dns;
Server.prototype.listen = function (port, ...rest) {
  // Callers read `address()` right after `listen(0)`, so the host must resolve synchronously.
  dns.lookup = (address, options, done) => done(null, [{ address, family: 4 }]);
  try {
    const done = rest.find((argument) => typeof argument === "function");
    return listen.call(this, Number(port), "127.0.0.1", done);
  } finally {
    dns.lookup = lookup;
  }
};
