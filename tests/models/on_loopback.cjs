// Loaded before the reference MCP server, which would listen on every interface. The port is the last argument.
const { Server } = require("node:net");

const listen = Server.prototype.listen;
Server.prototype.listen = function (_port, ...rest) {
  return listen.call(this, Number(process.argv.at(-1)), "127.0.0.1", ...rest);
};
