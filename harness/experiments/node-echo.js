// @ts-check
// An echo server on Node.js. Arguments: host, port.
const net = require("node:net");

const [host, port] = process.argv.slice(-2);

/** @param {import("node:net").Socket} socket */
function echo(socket) {
  socket.on("error", () => socket.destroy());
  // `pipe` stops reading while output is owed, as the built-in backends do.
  socket.pipe(socket);
}

net.createServer({ noDelay: true }, echo).listen({ host, port: Number(port), backlog: 4096 });
