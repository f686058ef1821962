#include "common/json.h"
#include "common/replica_options.h"
#include "reports/replicas.h"

static json_t *json_fault(const sd_replica_report *report, const sd_fault *fault,
                          const sd_replica_options *options)
{
    const sd_replica_place *place = sd_replica_at(report, fault->replica);
    json_t *object = must(json_object());
    json_set(object, "replica", json_count(fault->replica));
    json_set(object, "kind", json_text(fault_name(fault->kind)));
    json_set(object, "host", json_text(place->host));
    json_set(object, "device", json_text(place->device));
    json_set(object, "phase", json_text(phase_name(fault->phase)));
    json_set(object, "step", fault->step ? json_count(fault->step) : json_null());
    json_set(object, "round", json_count(fault->round));
    json_set(object, "rounds", json_count(fault->rounds));
    json_set(object, "certain", json_boolean(fault->certain));
    json_set(object, "injected", json_boolean(was_injected(fault, options)));
    if (fault->stress_part) {
        json_set(object, "precision", json_text(fault->stress_part));
        json_set(object, "seed", json_count(fault->seed));
    }
    json_set(object, "detail", json_text(fault->detail));
    json_set(object, "advice", json_text(fault_advice(report, fault, options)));
    return object;
}

static void write_places(const sd_replica_report *report)
{
    const sd_replica_place *place;
    json_list("replicas");
    for (size_t i = 0; (place = sd_replica_at(report, i)); i++) {
        json_t *object = must(json_object());
        json_set(object, "host", json_text(place->host));
        json_set(object, "device", json_text(place->device));
        json_set(object, "model", json_text(place->model));
        json_set(object, "bus", json_text(place->bus[0] ? place->bus : NULL));
        json_item(object);
    }
}

static json_t *json_agreements(const sd_replica_report *report)
{
    static const char *const parts[] = {"parameters", "gradients", "buffers", "optimizer"};
    static const char *const words[] = {NULL, "equal", "expected", "fault"};
    json_t *table = must(json_object());
    for (sd_replica_part part = 0; part <= SD_PART_OPTIMIZER; part++) {
        json_t *row = must(json_object());
        for (sd_phase phase = 0; phase <= SD_PHASE_UPDATE; phase++)
            json_set(row, phase_name(phase),
                     json_text(words[sd_replica_agreement(report, part, phase)]));
        json_set(table, parts[part], row);
    }
    return table;
}

static void write_links(const sd_replica_report *report, size_t count)
{
    static const char *const words[] = {NULL, "direct", "staged", "fault"};
    json_list("copies");
    for (size_t from = 0; from < count; from++) {
        json_t *row = must(json_array());
        for (size_t to = 0; to < count; to++)
            json_append(row, json_text(words[sd_replica_link(report, from, to)]));
        json_item(row);
    }
}

static void write_stress(const sd_replica_report *report)
{
    json_list("stress");
    for (size_t i = 0; sd_replica_at(report, i); i++) {
        json_t *row = must(json_object());
        const sd_stress_result *result;
        for (sd_stress_part part = 0; (result = sd_replica_stress(report, i, part)); part++)
            json_set(row, sd_stress_name(part),
                     json_pack("{s:o, s:b}", part == SD_STRESS_MEMORY ? "bytes" : "products",
                               json_count(result->amount), "fault", result->failed));
        json_item(row);
    }
}

static json_t *json_pair(const char *first_name, double first, const char *second_name,
                         double second)
{
    json_t *object = must(json_object());
    json_set(object, first_name, json_number(first));
    json_set(object, second_name, json_number(second));
    return object;
}

void replicas_as_json(const sd_replica_report *report, const sd_replica_options *options)
{
    const sd_replica_summary *summary = sd_replica_summarize(report);
    json_field("equal", json_boolean(summary->faults == 0));
    json_t *devices = must(json_array());
    for (size_t i = 0; i < summary->replicas; i++)
        json_append(devices, json_text(sd_replica_at(report, i)->device));
    json_field("devices", devices);
    json_list("faults");
    for (size_t i = 0; i < summary->faults; i++)
        json_item(json_fault(report, sd_replica_fault(report, i), options));
    json_field("complete", json_boolean(!summary->cut_short));
    json_field("mode", json_text(mode_name(summary->mode)));
    json_field("steps", json_count(summary->steps));
    json_field("rounds", json_count(summary->rounds));
    json_field("seed", json_count(options->seed));
    write_places(report);
    json_field("phases", json_agreements(report));
    write_links(report, summary->replicas);
    json_field("probe", json_pair("error", summary->probe_error, "tolerance", summary->tolerance));
    json_field("loss", json_pair("first", summary->first_loss, "last", summary->last_loss));
    if (options->stress_seconds > 0)
        write_stress(report);
    if (!options->weights)
        return;
    json_t *weights = must(json_object());
    json_set(weights, "tensors", json_count(summary->weight_tensors));
    json_set(weights, "bytes", json_count(summary->weight_bytes));
    json_set(weights, "matrices", json_count(summary->weight_matrices));
    json_field("weights", weights);
}
