// What the shop sells. Prices are in cents, and each drawing is a path in a box of 48 by 48.
export const products = [
  { name: "Stoneware mug", category: "Kitchen", cents: 1800, hue: 24, drawing: "M11 14h21v17a6 6 0 0 1-6 6h-9a6 6 0 0 1-6-6zM32 18h3a5 5 0 0 1 0 10h-3" },
  { name: "Serving bowl", category: "Kitchen", cents: 3400, hue: 200, drawing: "M7 20h34c0 8-5 13-11 15v2H18v-2c-6-2-11-7-11-15zM12 25h24" },
  { name: "Reading lamp", category: "Desk", cents: 8900, hue: 44, drawing: "M18 9h12l5 15H13zM24 24v15M16 39h16M30 24v6" },
  { name: "Linen notebook", category: "Desk", cents: 1250, hue: 340, drawing: "M13 9h22v30H13zM18 9v30M23 17h8M23 22h5" },
  { name: "Clay planter", category: "Garden", cents: 2600, hue: 140, drawing: "M15 27h18l-3 13H18zM24 27v-8c0-6 4-9 9-9 0 6-3 9-9 9M24 22c-6 0-9-3-9-8 5 0 9 3 9 8" },
  { name: "Watering can", category: "Garden", cents: 4200, hue: 262, drawing: "M12 21h18v17H12zM15 21c0-11 12-11 12 0M30 33l10-14M37 16l6 4" },
];

export const categories = [...new Set(products.map((product) => product.category))];

/** @param {number} cents */
export function price(cents) {
  return (cents / 100).toLocaleString("en-US", { style: "currency", currency: "USD" });
}
