import assert from "node:assert/strict";
import { once } from "node:events";
import { after, before, test } from "node:test";
import { app } from "../app.js";

before(() => once(app.listen(0, "127.0.0.1"), "listening"));
after(() => app.close());

const get = (path) => fetch(`http://127.0.0.1:${app.address().port}${path}`);
const text = async (path) => (await get(path)).text();

test("the front page shows products with their prices", async () => {
  assert.match(await text("/"), /Linen notebook.*?\$12\.50/s);
});

test("a category shows only its own products", async () => {
  const page = await text("/?category=Garden");
  assert.match(page, /Clay planter/);
  assert.doesNotMatch(page, /Stoneware mug/);
});

test("only the files in public/ are served", async () => {
  assert.equal((await get("/style.css")).status, 200);
  assert.equal((await get("/app.js")).status, 404);
});
