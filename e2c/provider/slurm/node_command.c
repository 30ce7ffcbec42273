#include "e2c/provider/slurm.h"

#include "slurm.h"

struct value *slurm_build_node_command(const char *job, const char *node, const char *name,
                                       const char *const *argv)
{
    autovalue struct value *nodes = LIST(value_string(node));
    autovalue struct value *step = slurm_build_step_command(job, nodes);
    struct value *words = slurm_build_env_command();
    /* Unset the user's settings for the application's own steps. */
    slurm_add_words(words, (const char *[]){"--unset=SLURM_LABELIO", "--unset=SLURM_STDINMODE",
                                            "--unset=SLURM_STDOUTMODE", "--unset=SLURM_STDERRMODE",
                                            "--unset=SLURM_DISTRIBUTION", "--unset=SLURM_HOSTFILE",
                                            "--unset=SLURM_EXCLUSIVE", nullptr});
    LIST_EACH (word, step)
        list_add(words, value_ref(word));
    list_add(words, value_printf("--job-name=%s", name));
    slurm_add_words(words, (const char *[]){"--unbuffered", "--whole", "--cpu-bind=none", nullptr});
    slurm_add_words(words, argv);
    return words;
}
