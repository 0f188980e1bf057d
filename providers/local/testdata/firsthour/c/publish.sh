echo '#define WORD "hello"' > "$OUT/greet.h"
