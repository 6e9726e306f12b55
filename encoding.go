package skep

import (
	"math"
	"reflect"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

// Values travel as CBOR, since JSON would refuse NaN and quietly alter strings that are not UTF-8. The
// library's limits guard against strangers' input, and these are a program's own values.
var (
	encoder = sync.OnceValue(func() cbor.EncMode {
		mode, _ := cbor.EncOptions{Time: cbor.TimeRFC3339Nano, TimeTag: cbor.EncTagRequired, NaNConvert: cbor.NaNConvertNone}.EncMode() // the options are valid
		return mode
	})
	decoder = sync.OnceValue(func() cbor.DecMode {
		mode, _ := cbor.DecOptions{
			UTF8: cbor.UTF8DecodeInvalid, IntDec: cbor.IntDecConvertSignedOrBigInt, DefaultMapType: reflect.TypeFor[map[string]any](),
			MaxNestedLevels: math.MaxUint16, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32,
		}.DecMode()
		return mode
	})
)

func encode(value any) ([]byte, error) { return encoder().Marshal(value) }

func decode[T any](data []byte) (value T, err error) {
	err = decoder().Unmarshal(data, &value)
	return value, err
}
