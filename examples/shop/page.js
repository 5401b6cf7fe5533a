import { categories, price, products } from "./catalog.js";

/** @param {(typeof products)[number]} product */
function card(product) {
  return `
    <li class="card" style="--hue: ${product.hue}">
      <svg viewBox="0 0 48 48" aria-hidden="true"><path d="${product.drawing}"/></svg>
      <h2>${product.name}</h2>
      <p>${product.category}<strong>${price(product.cents)}</strong></p>
    </li>`;
}

/**
 * The storefront, with one category or, for anything that is not one, all of them.
 * @param {string | null} wanted
 */
export function page(wanted) {
  const chosen = categories.find((category) => category === wanted);
  const shown = products.filter((product) => !chosen || product.category === chosen);
  /** @type {(href: string, text: string, current: boolean) => string} */
  const link = (href, text, current) => `<a href="${href}" aria-current="${current}">${text}</a>`;
  const links = categories.map((category) => link(`/?category=${category}`, category, category === chosen));
  return `<!doctype html>
<html lang="en">
<head>
  <meta charset="utf-8">
  <meta name="viewport" content="width=device-width, initial-scale=1">
  <title>Everyday Goods</title>
  <link rel="icon" href="data:,">
  <link rel="stylesheet" href="/style.css">
</head>
<body>
  <header>
    <a class="brand" href="/">Everyday Goods</a>
    <nav>${link("/", "All", !chosen)}${links.join("")}</nav>
  </header>
  <main>
    <h1>Plain things, made to last</h1>
    <ul>${shown.map(card).join("")}</ul>
  </main>
</body>
</html>`;
}
