// @ts-check
// An echo server on Node.js 12 or later. Arguments: host, port.
const net = require("net");

const [host, port] = process.argv.slice(-2);

/** @param {import("net").Socket} socket */
function echo(socket) {
  socket.setNoDelay(true);
  socket.on("error", () => socket.destroy());
  // `pipe` stops reading while output is owed, as the built-in backends do.
  socket.pipe(socket);
}

net.createServer(echo).listen({ host, port: Number(port), backlog: 4096 });
