#include "cli/program.h"

int main(int argc, char** argv) { return tensorferry::run_program({argv + 1, argv + argc}); }
