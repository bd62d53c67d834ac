// Decodes raw Intel PT with libipt, for the tests and the benchmark.
//
//   decode count|list TRACE [FILE OFFSET SIZE ADDRESS]...
//
// count  runs the block decoder with its section cache, and prints the number of instructions.
// list   runs the instruction decoder, and prints the address of each.
//
// Errors go to standard error, and decoding goes on at the next sync point.

#include <fcntl.h>
#include <intel-pt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "decode: cannot %s\n", what);
        exit(1);
    }
}

static void report(int status) {
    if (status != -pte_eos)
        fprintf(stderr, "decode: %s\n", pt_errstr(pt_errcode(status)));
}

static void count(const struct pt_config *config, struct pt_image *image) {
    struct pt_block_decoder *decoder = pt_blk_alloc_decoder(config);
    require(decoder && pt_blk_set_image(decoder, image) >= 0, "make a decoder");
    uint64_t instructions = 0;
    for (int status; (status = pt_blk_sync_forward(decoder)) != -pte_eos; report(status)) {
        while (status >= 0) {
            if (status & pts_event_pending) {
                struct pt_event event;
                status = pt_blk_event(decoder, &event, sizeof event);
            } else {
                struct pt_block block = {0};
                status = pt_blk_next(decoder, &block, sizeof block);
                instructions += block.ninsn;
            }
        }
    }
    printf("%" PRIu64 "\n", instructions);
}

static void list(const struct pt_config *config, struct pt_image *image) {
    struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(config);
    require(decoder && pt_insn_set_image(decoder, image) >= 0, "make a decoder");
    for (int status; (status = pt_insn_sync_forward(decoder)) != -pte_eos; report(status)) {
        while (status >= 0) {
            if (status & pts_event_pending) {
                struct pt_event event;
                status = pt_insn_event(decoder, &event, sizeof event);
            } else {
                struct pt_insn instruction = {0};
                status = pt_insn_next(decoder, &instruction, sizeof instruction);
                if (instruction.iclass)
                    printf("%" PRIx64 "\n", instruction.ip);
            }
        }
    }
}

int main(int argc, char **argv) {
    require(argc >= 3 && argc % 4 == 3, "use these arguments");
    struct stat file;
    int descriptor = open(argv[2], O_RDONLY);
    require(descriptor >= 0 && fstat(descriptor, &file) == 0, "open the trace");
    struct pt_config config;
    pt_config_init(&config);
    config.begin = mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    require(config.begin != MAP_FAILED, "map the trace");
    config.end = config.begin + file.st_size;

    struct pt_image_section_cache *cache = pt_iscache_alloc(NULL);
    struct pt_image *image = pt_image_alloc(NULL);
    // Without a limit the cache keeps nothing, and each change of section loses the decoded blocks.
    require(cache && image && pt_iscache_set_limit(cache, UINT64_MAX) >= 0, "make the section cache");
    for (char **section = argv + 3; *section; section += 4) {
        int id = pt_iscache_add_file(cache, section[0], strtoull(section[1], NULL, 0),
                                     strtoull(section[2], NULL, 0), strtoull(section[3], NULL, 0));
        require(id >= 0 && pt_image_add_cached(image, cache, id, NULL) >= 0, "add a section");
    }
    (strcmp(argv[1], "count") == 0 ? count : list)(&config, image);
    return 0;
}
