import { app } from "./app.js";

app.listen(process.env.PORT ?? 3000, () => console.log(`The shop is on port ${app.address().port}`));
