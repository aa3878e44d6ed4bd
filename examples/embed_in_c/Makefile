# make MODEL=path/to/model.onnx, for a sentence encoder such as Xenova/all-MiniLM-L6-v2.

LECT ?= lect
CPU ?= host
CFLAGS ?= -O2 -Wall -Wextra

embed: main.c model.so
	$(CC) $(CFLAGS) main.c -L. -l:model.so -Wl,-rpath,'$$ORIGIN' -o $@

model.so: $(MODEL)
	$(LECT) build "$(MODEL)" --cpu $(CPU) -o $@
