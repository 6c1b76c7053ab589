// Emits the result, and passes on the return-info that tells ReturnResults where to send it.
const { bolt } = require("./multilang");

bolt(([text, returnInfo], emit) => emit([`${text.toUpperCase()}!`, returnInfo]));
