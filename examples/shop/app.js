import { readFileSync, readdirSync } from "node:fs";
import { createServer } from "node:http";
import { extname } from "node:path";
import { page } from "./page.js";

/** @type {Record<string, string>} */
const types = { ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml" };
const folder = new URL("public/", import.meta.url);
const assets = new Map(readdirSync(folder).map((name) => [`/${name}`, readFileSync(new URL(name, folder))]));

export const app = createServer((request, response) => {
  const [path, query] = (request.url ?? "/").split("?");
  /** @type {(status: number, type: string, body?: string | Buffer) => unknown} */
  const send = (status, type, body) => response.writeHead(status, { "content-type": `${type}; charset=utf-8` }).end(body);
  if (path === "/") return send(200, "text/html", page(new URLSearchParams(query).get("category")));
  if (assets.has(path)) return send(200, types[extname(path)] ?? "text/plain", assets.get(path));
  send(404, "text/plain", "Not found");
});
