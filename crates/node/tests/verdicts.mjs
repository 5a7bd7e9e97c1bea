// Prints Node's verdicts on the cases on standard input. `fixtures.test.mjs` runs it.
import { json } from "node:stream/consumers";

import { Home } from "handseal";

const verdicts = [];
for (const { path, requests } of await json(process.stdin)) {
  const home = await Home.open(path);
  for (const request of requests) verdicts.push(await home.check(request));
  await home.close();
}
console.log(JSON.stringify(verdicts));
