// An app whose cart only members see. The cart's total is the text of page.txt.
const total = require("node:fs").readFileSync("page.txt", "utf8").trim();
const page = (body) => `<!doctype html><title>Shop</title><body style="font: 1.5rem sans-serif; margin: 4rem">${body}`;
const FORM = `<h1>Sign in</h1><form method="post"><input name="user"> <input name="password" type="password">
  <button>Sign in</button></form>`;

require("node:http")
  .createServer(async (request, response) => {
    response.setHeader("content-type", "text/html");
    if (request.method === "POST") {
      const form = new URLSearchParams(await require("node:stream/consumers").text(request));
      const known = form.get("user") === "member" && form.get("password") === process.env.MEMBER_PASSWORD;
      const confirmed = form.get("code") === (process.env.SECOND_FACTOR ?? null);
      if (known && confirmed) response.setHeader("set-cookie", "session=member");
      response.writeHead(303, { location: "/" }).end();
    } else if (request.headers.cookie !== "session=member") {
      response.end(page(FORM));
    } else {
      response.end(page(request.url === "/cart" ? `<h1>Total: ${total}</h1>` : `<h1>Welcome</h1><a href="/cart">Cart</a>`));
    }
  })
  .listen(process.env.PORT);
