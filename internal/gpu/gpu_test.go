package gpu

import (
	"reflect"
	"testing"
)

func TestParse(t *testing.T) {
	got := parse("WARNING: infoROM is corrupted at gpu 0000:00:04.0\n"+
		"1, GPU-bb, [N/A], [N/A], [Not Supported], Odd, with a comma\r\n"+
		"0, GPU-aa, 15360, 3, 100, Tesla T4\n",
		"GPU-aa, 4711\nGPU-bb, [N/A]\nGPU-gone, 1\n")
	want := []Device{
		{Index: 0, UUID: "GPU-aa", Model: "Tesla T4", Memory: 15 << 30, MemoryUsed: 3 << 20, PercentBusy: 100, PIDs: []int{4711}},
		{Index: 1, UUID: "GPU-bb", Model: "Odd, with a comma", PercentBusy: Unknown, PIDs: []int{Unknown}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestVisible(t *testing.T) {
	devices := []Device{{Index: 0, UUID: "GPU-aa"}, {Index: 1, UUID: "GPU-bb"}, {Index: 2, UUID: "GPU-cc"}}
	for list, want := range map[string][]int32{"": nil, "-1": nil, "2,0": {0, 2}, "GPU-b": {1}, "0,2,-1,1": {0, 2}, "9,1": nil} {
		var got []int32
		for _, d := range Visible(devices, list) {
			got = append(got, d.Index)
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%q shows %v, want %v", list, got, want)
		}
	}
}
