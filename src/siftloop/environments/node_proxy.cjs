// Loaded before a Node agent. Node's own clients, `fetch` among them, ignore HTTPS_PROXY, so this sends their
// connections through it: an allowed host is then reached, and a blocked one is reported.
const net = require("node:net");

const connect = net.Socket.prototype.connect;
const direct = (process.env.NO_PROXY || "").split(",");
const proxy = process.env.HTTPS_PROXY && new URL(process.env.HTTPS_PROXY);

function tunnel(near, place, fail) {
  const login = Buffer.from(`${proxy.username}:${proxy.password}`).toString("base64");
  const to = { host: proxy.hostname, port: proxy.port, method: "CONNECT", path: place, agent: false };
  const request = require("node:http").request({ ...to, headers: { "proxy-authorization": `Basic ${login}` } });
  near.unref().on("error", () => {});
  request.on("error", fail).on("connect", (reply, far, head) => {
    if (reply.statusCode !== 200) {
      far.destroy();
      return fail(new Error(`The sandbox's proxy answered ${reply.statusCode} for ${place}.`));
    }
    far.unref().on("error", fail);
    near.on("close", () => far.destroy()).write(head);
    near.pipe(far).pipe(near);
  });
  request.end();
}

net.Socket.prototype.connect = function (...args) {
  const [options, connected] = Array.isArray(args[0]) ? args[0] : net._normalizeArgs(args);
  const host = options.host || "localhost";
  const place = `${net.isIPv6(host) ? `[${host}]` : host}:${options.port}`;
  const isDirect = ["::1", "0.0.0.0", ...direct].includes(host) || place === proxy?.host;
  if (!proxy || options.path || isDirect) return connect.apply(this, args);

  // The socket may speak TLS from its first byte, so it gets a relay of its own that opens the tunnel.
  const relay = net.createServer({ allowHalfOpen: true }, (near) => {
    relay.close();
    tunnel(near, place, (error) => this.destroy(error));
  });
  this.connecting = true;
  relay.listen({ port: 0, host: "127.0.0.1", exclusive: true }, () => {
    if (this.destroyed) return relay.close();
    relay.unref();
    connect.call(this, { ...options, host: "127.0.0.1", port: relay.address().port }, connected);
  });
  return this;
};
