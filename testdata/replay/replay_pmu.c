// SPDX-License-Identifier: MIT OR GPL-2.0
// A trace unit for tests: what a traced thread writes to /dev/replay goes to its AUX area.
//
// Everything else is the kernel's own perf_event core. Each write is one stretch of trace, with the
// head and flags that the driver named by `name` would report for it.

#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#define FRAME 16
// Version 0.1 of the record that gives a CoreSight trace ID, and a sink for the ID to be unique in.
#define ID_VERSION (1ULL << 56)
#define SINK (0xa7b3e5f1ULL << 8)

static char *name = "cs_etm";
module_param(name, charp, 0444);
// The ID in the replayed frames. It is reported for each CPU, on a sink of that CPU's own.
static uint trace_id = 0x10;
module_param(trace_id, uint, 0444);

struct area {
	void **pages;
	unsigned long size;
	bool overwrite;
};

static struct pmu pmu;
static bool coresight;
static DEFINE_PER_CPU(struct perf_event *, running);

static int event_init(struct perf_event *event)
{
	return event->attr.type == pmu.type ? 0 : -ENOENT;
}

static void start(struct perf_event *event, int flags)
{
	this_cpu_write(running, event);
	event->hw.state = 0;
}

static void stop(struct perf_event *event, int flags)
{
	this_cpu_write(running, NULL);
	event->hw.state = PERF_HES_STOPPED;
}

static int add(struct perf_event *event, int flags)
{
	if (this_cpu_read(running))
		return -EBUSY;
	event->hw.state = PERF_HES_STOPPED;
	if (flags & PERF_EF_START)
		start(event, 0);
	return 0;
}

static void do_nothing(struct perf_event *event)
{
}

static void *setup_aux(struct perf_event *event, void **pages, int count, bool overwrite)
{
	struct area *area = kmalloc(sizeof(*area), GFP_KERNEL);

	if (area)
		*area = (struct area){ pages, (unsigned long)count << PAGE_SHIFT, overwrite };
	return area;
}

static void free_aux(void *area)
{
	kfree(area);
}

static int accept_filters(struct list_head *filters)
{
	return 0;
}

// The core has turned file offsets into addresses by now. The log lets a test check them.
static void log_filters(struct perf_event *event)
{
	struct perf_addr_filter_range *range = event->addr_filter_ranges;
	struct perf_addr_filter *filter;

	list_for_each_entry(filter, &perf_event_addr_filters(event)->list, entry) {
		if (range->size)
			pr_info("replay: filter %#lx/%#lx\n", range->start, range->size);
		range++;
	}
}

static void trace(struct perf_event *event, const u8 *bytes, unsigned long size)
{
	struct perf_output_handle handle;
	struct area *area = perf_aux_output_begin(&handle, event);
	unsigned long done, at, part;

	if (!area)
		return;
	perf_event_addr_filters_sync(event);
	if (coresight)
		perf_report_aux_output_id(event, ID_VERSION | (SINK + (smp_processor_id() << 8)) | trace_id);
	if (!area->overwrite && size > handle.size) {
		size = round_down(handle.size, FRAME);
		perf_aux_output_flag(&handle, PERF_AUX_FLAG_TRUNCATED);
	}
	for (done = 0; done < size; done += part) {
		at = (handle.head + done) % area->size;
		part = min(size - done, PAGE_SIZE - offset_in_page(at));
		memcpy((u8 *)area->pages[at >> PAGE_SHIFT] + offset_in_page(at), bytes + done, part);
	}
	if (area->overwrite) {
		handle.head += size;
		// Intel PT knows only where in the area it is.
		if (!coresight) {
			handle.head %= area->size;
			size = area->size;
		}
	}
	smp_wmb();
	perf_aux_output_end(&handle, size);
}

static ssize_t device_write(struct file *file, const char __user *from, size_t size, loff_t *position)
{
	u8 *bytes = vmemdup_user(from, size);

	if (IS_ERR(bytes))
		return PTR_ERR(bytes);
	local_irq_disable();
	if (this_cpu_read(running))
		trace(this_cpu_read(running), bytes, size);
	local_irq_enable();
	kvfree(bytes);
	return size;
}

static struct pmu pmu = {
	.module = THIS_MODULE,
	.capabilities = PERF_PMU_CAP_EXCLUSIVE | PERF_PMU_CAP_ITRACE,
	.task_ctx_nr = perf_sw_context,
	.nr_addr_filters = 2,
	.event_init = event_init,
	.add = add,
	.del = stop,
	.start = start,
	.stop = stop,
	.read = do_nothing,
	.setup_aux = setup_aux,
	.free_aux = free_aux,
	.addr_filters_validate = accept_filters,
	.addr_filters_sync = log_filters,
};

static const struct file_operations operations = { .owner = THIS_MODULE, .write = device_write };
static struct miscdevice device = { .minor = MISC_DYNAMIC_MINOR, .name = "replay", .fops = &operations, .mode = 0666 };

static int __init load(void)
{
	int error = perf_pmu_register(&pmu, name, -1);

	if (error)
		return error;
	coresight = !strcmp(name, "cs_etm");
	error = misc_register(&device);
	if (error)
		perf_pmu_unregister(&pmu);
	return error;
}

static void __exit unload(void)
{
	misc_deregister(&device);
	perf_pmu_unregister(&pmu);
}

module_init(load);
module_exit(unload);
MODULE_DESCRIPTION("Replays captured trace into the perf AUX area");
MODULE_LICENSE("Dual MIT/GPL");
